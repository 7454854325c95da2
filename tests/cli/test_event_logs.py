"""Event logs and migrations through the command and the scikit-learn clusterer."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, sklearn

FIT = "fit log.csv --entity-col customer --time-col at --k 2 --output out --model model"
SEGMENTS = (np.arange(90) % 3 == 0).astype(int)


@pytest.fixture
def events(working_directory):
    """Twelve orders by each of 90 customers, of whom every third buys expensive wine."""
    random, customer = np.random.default_rng(0), np.repeat(np.arange(90), 12)
    hours = pd.to_timedelta(random.integers(0, 24 * 200, len(customer)), unit="h")
    is_wine = random.random(len(customer)) < 0.05 + 0.9 * SEGMENTS[customer]
    log = pd.DataFrame(
        {
            "customer": [f"c{index:02}" for index in customer],
            "at": pd.Timestamp("2024-01-01") + hours,
            "amount": random.normal(20 + 60 * SEGMENTS[customer], 4).round(2),
            "product": np.where(is_wine, "wine", "bread"),
        }
    )
    log.to_csv("log.csv", index=False)
    return log


def get_labels(entities):
    return entities.sort_values("customer")["prediction"].tolist()


def test_every_command_gives_one_label_for_each_entity(mixclust, events):
    assert "90 entities in 2 clusters" in mixclust(FIT).out
    assert get_labels(pd.read_parquet("out")) == SEGMENTS.tolist()
    mixclust("assign log.csv --model model --output new.csv --explain")
    assert get_labels(pd.read_csv("new.csv")) == SEGMENTS.tolist()
    query = mixclust("sql --model model --table events").out
    assert get_labels(duckdb.sql(query).df()) == SEGMENTS.tolist()
    profile = mixclust("profile log.csv --model model --record run.json").record["profile"]
    assert [cluster["rows"] for cluster in profile] == [60, 30]
    record = mixclust(
        "fit log.csv --previous model --model model --output out --overwrite --record run.json "
        "--as-of 2024-07-10 --max-share-shift 0.05"
    ).record
    assert (record["alignment"]["moved_share"], record["warnings"]) == (0, [])
    assert "refit" in mixclust("update log.csv --model model --overwrite", code=2).err


def test_the_clusterer_gives_each_event_the_cluster_of_its_entity(events):
    events.loc[0, "customer"] = None
    clusterer = sklearn.MixClust(2, entity_col="customer", time_col="at").fit(events)
    expected = np.repeat(SEGMENTS, 12)[1:].tolist()
    assert clusterer.labels_.tolist() == [-1, *expected]
    assert clusterer.predict_proba(events)[1:].argmax(axis=1).tolist() == expected


def test_migration_in_one_event_log(mixclust, events):
    MixClust(k=2, entityCol="customer", timeCol="at").fit(events).save(Path("model").absolute())
    line = "migration log.csv --model model"
    assert "--before" in mixclust(line, code=2).err
    assert "--before-as-of must be" in mixclust(f"{line} --before-as-of soon", code=2).err
    record = mixclust(f"{line} --before-as-of 2024-06-01 --record run.json").record
    assert record["moved_share"] == 0


def test_migration_between_two_tables(mixclust, people):
    mixclust("fit people.csv --k 3 --output out --model model")
    later = people()
    later.loc[:2, ["age", "spend", "plan"]] = later.loc[3, ["age", "spend", "plan"]].to_numpy()
    later[:200].to_parquet("later.parquet")
    line = "migration later.parquet --before people.csv --model model"
    assert "--key-col" in mixclust(line, code=2).err
    record = mixclust(f"{line} --key-col person_id --record run.json --report page.html").record
    assert record["moved_share"] == pytest.approx(3 / 200)
    assert record["migration"][0]["1"] == 3
    assert sum(row["departed"] for row in record["migration"]) == 100
    assert Path("page.html").read_text(encoding="utf-8").lower().startswith("<!doctype html>")
