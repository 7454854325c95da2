"""The sample holds the most frequent and the heaviest rows, whatever their hashes."""

import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust
from mixclust_spark.workflows import sampling
from tests.workflows.customers import NUMBERS, make_customers, predict_labels


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_SAMPLE_ROWS", 600)
    monkeypatch.setattr(sampling, "_MIN_SAMPLE_ROWS", 600)


def make_table_with_duplicates(status):
    active = make_customers({0: 6000, 1: 6000})[NUMBERS].assign(status="active")
    idle = pd.DataFrame(dict.fromkeys(NUMBERS, -20.0) | {"status": status}, index=range(28_000))
    return pd.concat([active, idle], ignore_index=True)


@pytest.mark.parametrize("status", ["closed", "dormant", "idle"])
def test_the_most_frequent_row_is_sampled(status):
    frame = make_table_with_duplicates(status)
    model = MixClust(maxSummaries=100).fit(frame)
    assert model.drift(frame).unseen_rate == 0
    assert model.clusterSizes == {0: 28_000, 1: 6000, 2: 6000}


def test_the_heaviest_rows_are_sampled():
    frame = make_customers({0: 10_000, 1: 10_000}).assign(w=1.0)
    frame.loc[:4, ["region", "w"]] = "offshore", 3000.0
    model = MixClust(weightCol="w", maxSummaries=100).fit(frame)
    assert model.drift(frame).unseen_rate == 0


@pytest.mark.usefixtures("distributed")
def test_spark_finds_the_same_rows_and_reads_the_same_codes(spark):
    frame = make_table_with_duplicates("closed")
    frame["spend"] = frame["spend"].mask(np.arange(len(frame)) % 50 == 0, 99999)
    on_spark = spark.createDataFrame(frame).repartition(3)
    local_model, spark_model = (
        MixClust(maxSummaries=100).fit(table) for table in (frame, on_spark)
    )
    assert "99999, which may be a code" in " ".join(spark_model.columnPlan["reason"])
    pd.testing.assert_frame_equal(local_model.columnPlan, spark_model.columnPlan)
    assert list(predict_labels(local_model, frame)) == list(predict_labels(spark_model, frame))
    expected = frame.groupby(predict_labels(local_model, frame))["spend"].mean()  # with the code
    assert list(spark_model.profile(on_spark)["spend"]) == pytest.approx(list(expected))
