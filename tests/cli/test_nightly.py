"""Unattended runs: time advances, feeds break, and logs are shared."""

import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from mixclust_spark import MixClustModel
from mixclust_spark.cli.arguments import parse_arguments
from mixclust_spark.cli.thresholds import THRESHOLDS
from tests.api.test_as_of import EXPECTED_LABELS, FIT_TIME, LATER_TIME, make_orders

FIT = "fit people.csv --k 3 --output out --model model"
REFIT = f"{FIT} --previous model --overwrite --record run.json"
UPDATE = "update people.csv --model model --overwrite --record run.json"
NIGHTLY_CONFIG = Path(__file__).parents[2] / "conf/nightly.toml"


def test_as_of_holds_in_every_command(mixclust):
    make_orders(FIT_TIME).to_csv("people.csv", index=False)
    mixclust(FIT, "--as-of", FIT_TIME)
    later = make_orders(LATER_TIME)
    later.to_csv("people.csv", index=False)
    options = f"--model model --as-of {LATER_TIME}"

    mixclust(f"assign people.csv --output assigned --max-column-shift 0.05 {options}")
    assert list(pd.read_parquet("assigned")["prediction"]) == EXPECTED_LABELS
    query = mixclust(f"sql --table later {options}").out
    assert list(duckdb.sql(query).df()["prediction"]) == EXPECTED_LABELS
    profile = mixclust(f"profile people.csv --record profile.json {options}").record["profile"]
    assert [cluster["rows"] for cluster in profile] == [150, 100, 50]

    result = mixclust(f"{REFIT} --max-column-shift 0.05 {options}")
    assert "afresh" not in result.err
    assert list(pd.read_parquet("out")["prediction"]) == EXPECTED_LABELS
    assert MixClustModel.load("model").getAsOf() == LATER_TIME


def test_as_of_on_a_model_without_ages_is_refused_or_fits_afresh(mixclust):
    mixclust(FIT)
    result = mixclust("assign people.csv --model model --output new --as-of now", code=2)
    assert "fitted without --as-of" in result.err
    assert "another --as-of" in mixclust(REFIT, "--as-of", "now").err


def test_as_of_takes_now_and_toml_dates(working_directory):
    as_of = parse_arguments(["assign", "--as-of", "now"]).settings["asOf"]
    assert timedelta(0) <= datetime.now(UTC) - datetime.fromisoformat(as_of) < timedelta(hours=1)
    Path("job.toml").write_text("asOf = 2024-01-31\n")
    assert parse_arguments(["sql", "--config", "job.toml"]).settings == {"asOf": "2024-01-31"}


@pytest.mark.parametrize("line", [REFIT, UPDATE])
@pytest.mark.parametrize("threshold", ["--max-unseen", "--max-column-shift"])
def test_a_collapsed_column_is_refused_unless_forced(mixclust, people, line, threshold):
    mixclust(FIT)
    people().assign(plan="free").to_csv("people.csv", index=False)
    error = mixclust(line, threshold, 1, code=2).record["error"]
    assert "'plan'" in error
    assert "--force" in error
    mixclust(line, "--force")


def test_the_nightly_config_stops_a_collapsed_column(mixclust, people):
    mixclust(FIT)
    people().assign(plan="free").to_csv("people.csv", index=False)
    config = tomllib.loads(NIGHTLY_CONFIG.read_text())
    thresholds = " ".join(f"--{name} {config[name]}" for name in THRESHOLDS)
    result = mixclust(f"{REFIT} --force {thresholds}", code=3)
    assert "50.00% in 'plan', over --max-column-shift" in result.err
    assert result.record["drift"]["column_shift"] == pytest.approx(0.5, abs=0.01)
    assert result.record["drift"]["shifted_column"] == "plan"


@pytest.mark.parametrize(
    "line", [REFIT, UPDATE, "assign people.csv --model model --output new --record run.json"]
)
def test_the_log_and_the_record_quote_no_row(mixclust, people, line):
    mixclust(FIT)
    rows = people(seed=1).astype({"age": object})
    rows.loc[7, ["age", "spend", "plan"]] = ["secret", 912_345, "private"]
    rows.loc[8, "plan"] = "PRIVATE"
    rows.to_csv("people.csv", index=False)
    result = mixclust(line, "--max-unseen", 0.5)
    assert "'age'" in result.err
    text = (result.out + result.err + Path("run.json").read_text()).lower()
    assert [value for value in ("secret", "private", "912345", "912,345") if value in text] == []


def test_groups_under_five_rows_are_not_described(mixclust, people):
    rows = people().assign(group=["a"] * 299 + ["b"])
    rows.loc[299, "spend"] = 912_345
    rows.to_csv("grouped.csv", index=False)
    mixclust(FIT)
    result = mixclust("profile grouped.csv --model model --labels group --record run.json")
    large, small = result.record["profile"]
    assert large["spend"] == pytest.approx(rows["spend"][:299].mean())
    assert (small["rows"], small["spend"], small["description"]) == (1, None, None)
    assert "912" not in result.out
