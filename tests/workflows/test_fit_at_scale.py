"""Tables larger than the sample: long, wide, with duplicates, and in any order."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from benchmarks.tables import PlantedClusters
from mixclust_spark import MixClust
from tests.frames import (
    assert_same_model,
    get_reasons,
    get_roles,
    in_pandas,
    is_same_partition,
    make_two_groups,
    predict_labels,
)

DISTANT_ROW_COUNT = 20


def make_table_with_distant_rows(rows):
    """Planted clusters with some nulls. The first 20 rows form a distant group."""
    frame = PlantedClusters(numbers=3, levels=(3, 8)).draw_rows(rows).drop(["label"]).to_pandas()
    numbers = ["x0", "x1", "x2"]
    spread = frame[numbers].std()
    frame.loc[: DISTANT_ROW_COUNT - 1, numbers] = (
        frame.loc[: DISTANT_ROW_COUNT - 1, numbers] / 1000 + 60 * spread
    )
    frame.loc[: DISTANT_ROW_COUNT - 1, ["c0", "c1"]] = "v0"
    frame.loc[DISTANT_ROW_COUNT::97, "x1"] = np.nan
    frame.loc[DISTANT_ROW_COUNT::89, "c1"] = None
    return frame


def assert_distant_rows_have_separate_summaries(model, frame):
    fitted = model._fitted
    values = {name: pa.array(column[:DISTANT_ROW_COUNT]) for name, column in frame.items()}
    distant = fitted.plan.encoder.encode_rows(fitted.plan.to_raw(values))
    summary_ids = np.unique(fitted.centres.find_nearest(distant).indices[0])
    assert fitted.summaries.weights[summary_ids].sum() == DISTANT_ROW_COUNT
    assert fitted.summaries.weights.sum() == len(frame)


def test_pandas_ignores_the_order_of_rows_and_columns_and_the_threads(monkeypatch):
    frame = make_table_with_distant_rows(1_000_000)
    model = MixClust(k=8, maxSummaries=200).fit(frame)
    assert_distant_rows_have_separate_summaries(model, frame)
    monkeypatch.setattr(pa, "cpu_count", lambda: 3)
    shuffled = frame.sample(frac=1, random_state=0).iloc[:, ::-1]
    other = MixClust(k=8, maxSummaries=200).fit(shuffled)
    assert_same_model(model, other)
    assert other.transform(shuffled).prediction.sort_index().tolist() == list(
        predict_labels(model, frame)
    )


@pytest.mark.parametrize(
    ("rows", "partitions"), [(80_000, 7), pytest.param(1_000_000, 200, marks=pytest.mark.matrix)]
)
def test_spark_ignores_order_and_partitioning_and_agrees_with_pandas(in_spark, rows, partitions):
    local = make_table_with_distant_rows(rows)
    frame = in_spark(pa.Table.from_pandas(local))
    layouts = [frame.repartition(partitions, "c0", "c1").sortWithinPartitions("x2")]
    if partitions > 7:  # 27 pairs of categories leave most of them empty
        layouts += [frame.repartition(7), frame.orderBy("x0")]
    else:
        layouts[0] = layouts[0].union(frame.where("x0 > 1e99"))
    model = MixClust(k=8, maxSummaries=200).fit(frame.coalesce(1))
    assert_distant_rows_have_separate_summaries(model, local)
    assert_same_model(model, MixClust(k=8, maxSummaries=200).fit(local))
    expected = model.transform(local).sort_values("x0").prediction.tolist()
    for layout in layouts:
        other = MixClust(k=8, maxSummaries=200).fit(layout)
        assert_same_model(model, other)
        actual = other.transform(layout).select("x0", "prediction").toPandas()
        assert actual.sort_values("x0").prediction.tolist() == expected


def test_millions_of_identical_rows_beside_a_few_others(matrix_frame_factory):
    x = np.zeros(3_000_000)
    x[:3] = 5, 5, 9
    model = MixClust(k=3).fit(matrix_frame_factory({"x": x, "same": np.ones(len(x), bool)}))
    assert model.clusterSizes == {0: 2_999_997, 1: 2, 2: 1}


def test_one_row_with_many_copies_among_many_distinct_ones(matrix_frame_factory):
    _, x = make_two_groups(90_000)
    frame = matrix_frame_factory({"x": np.concatenate([x, np.full(500_000, 30.0)])})
    model = MixClust(k=3, maxSummaries=50).fit(frame)
    assert model.clusterSizes == {0: 500_000, 1: 60_000, 2: 30_000}


@pytest.mark.parametrize("rows", [150_000, pytest.param(3_000_000, marks=pytest.mark.matrix)])
def test_columns_with_as_many_values_as_rows(matrix_frame_factory, rows):
    group, x = make_two_groups(rows)
    counter = np.arange(rows)
    texts = pa.array(counter).cast(pa.string())
    names = pc.binary_join_element_wise("n", texts, "")
    frame = matrix_frame_factory(
        {"x": x, "name": names, "forced": names, "n": counter, "rare": counter == 7}
    )
    model = MixClust(k=2, categoricalCols=["forced"], maxSummaries=50).fit(frame)
    assert get_roles(model)["forced"] == "category"
    assert "the commonest 0 of" in get_reasons(model)["forced"]
    assert "a key" in get_reasons(model)["name"]
    assert "a row number" in get_reasons(model)["n"]
    assert is_same_partition(predict_labels(model, frame), group)


def test_a_named_column_is_kept_though_the_sample_shows_one_value():
    frame = pd.DataFrame({"x": make_two_groups(200_000)[1], "alarm": 0.0})
    frame.loc[8, "alarm"] = 100.0
    assert (
        get_reasons(MixClust(k=1, maxSummaries=20).fit(frame))["alarm"] == "constant in the sample"
    )
    model = MixClust(k=1, maxSummaries=20, inputCols=["x", "alarm"]).fit(frame)
    assert get_roles(model)["alarm"] == "number"
    assert model.profile(frame)["alarm"].item() == pytest.approx(100 / 200_000)


def make_wide_table(rows):
    group, _ = make_two_groups(rows)
    generator = np.random.default_rng(0)
    numbers = {f"x{index}": group * 3 + generator.normal(size=rows) for index in range(1800)}
    flips = {f"c{index}": np.where(generator.random(rows) < 0.1, 2, group) for index in range(200)}
    return group, pa.table(numbers | {n: np.array(list("abc"))[c] for n, c in flips.items()})


@pytest.mark.parametrize("rows", [150, pytest.param(6_000, marks=pytest.mark.matrix)])
def test_2000_columns(matrix_frame_factory, rows):
    group, table = make_wide_table(rows)
    frame = matrix_frame_factory(table)
    model = MixClust(k=2, inputCols=table.column_names).fit(frame)
    assert len(model.inputKinds) == 2000
    assert predict_labels(model, frame).tolist() == group.tolist()
    assert predict_labels(model, in_pandas(table)).tolist() == group.tolist()
