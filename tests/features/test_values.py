"""Missing, unseen and wild values, and tables of degenerate shape."""

import numpy as np
import pyarrow as pa
import pytest

from mixclust_spark import MixClust, MixClustError, MixClustWarning
from tests.frames import get_reasons, is_same_partition, make_two_groups, predict_labels

GROUP, X = make_two_groups()
WORDS = np.where(GROUP, "b", "a")


def test_missing_and_unseen_values_are_labelled_by_the_rest_of_the_row(frame_factory):
    x = X.copy()
    x[:6] = [np.nan, np.inf, -np.inf] * 2
    blank = np.arange(120) >= 118
    table = {"x": pa.array(x, mask=blank), "y": pa.array(X, mask=blank)}
    frame = frame_factory(table | {"c": pa.array(WORDS, mask=blank)})
    model = MixClust(k=2).fit(frame)
    actual = predict_labels(model, frame)
    assert actual[:118].tolist() == GROUP[:118].tolist()
    assert actual[118] == actual[119]
    assert sum(model.clusterSizes.values()) == 120

    new = {
        "x": [0.0, 10.0, None, np.nan, -1e300, 1e300],
        "y": [0.0, 10.0, 0.0, 10.0, None, None],
        "c": ["new", "newer", None, "b", "a", "b"],
    }
    actual = predict_labels(model, frame_factory(new))
    assert actual[:4].tolist() == [0, 1, 0, 1]
    assert set(actual[4:]) <= {0, 1}


@pytest.mark.parametrize("outlier", [1e300, -1.7e308, 2**63 - 1])
def test_one_extreme_value_does_not_flatten_its_column(matrix_frame_factory, outlier):
    x = np.rint(X * 10).astype(type(outlier))
    x[0] = outlier
    frame = matrix_frame_factory({"x": x})
    actual = predict_labels(MixClust(k=3).fit(frame), frame)[1:]
    assert not set(actual[GROUP[1:] == 0]) & set(actual[GROUP[1:] == 1])


@pytest.mark.parametrize("scaling", ["auto", "standard", "minmax", "none"])
def test_values_far_from_zero_keep_their_differences(matrix_frame_factory, scaling):
    frame = matrix_frame_factory({"epoch": 1.7e15 + 100 * X})
    assert is_same_partition(
        predict_labels(MixClust(k=2, scaling=scaling).fit(frame), frame), GROUP
    )


@pytest.mark.parametrize(
    "columns",
    [{"x": X, "y": -X}, {"c": WORDS, "flag": GROUP > 0}, {"x": X}, {"c": WORDS}],
    ids=["numbers", "categories", "one number", "one category"],
)
def test_tables_of_one_kind_or_one_column(matrix_frame_factory, columns):
    frame = matrix_frame_factory(columns)
    assert is_same_partition(predict_labels(MixClust(k=2).fit(frame), frame), GROUP)
    assert sum(MixClust().fit(frame).clusterSizes.values()) == 120


@pytest.mark.parametrize("rows", [1, 50])
def test_one_row_or_its_copies_make_one_cluster(matrix_frame_factory, rows):
    frame = matrix_frame_factory({"x": [1.5] * rows, "c": ["a"] * rows})
    model = MixClust().fit(frame)
    assert model.clusterSizes == {0: rows}
    assert predict_labels(
        model, matrix_frame_factory({"x": [1.5, -9.0], "c": ["a", "z"]})
    ).tolist() == [0, 0]


def test_fewer_distinct_rows_than_k(matrix_frame_factory):
    frame = matrix_frame_factory({"x": [1.0, 1.0, 1.0, 2.0, 2.0, 9.0]})
    with pytest.warns(MixClustWarning, match="k=5 .* 3 clusters.* only 3 distinct rows"):
        model = MixClust(k=5).fit(frame)
    assert model.numClusters == 3
    assert predict_labels(model, frame).tolist() == [0, 0, 0, 1, 1, 2]


def test_no_rows(frame_factory):
    table = pa.table({"x": X, "c": WORDS})
    nothing = frame_factory(table.slice(0, 0))
    with pytest.raises(MixClustError, match="no rows"):
        MixClust().fit(nothing)
    model = MixClust(k=2).fit(table.to_pandas())
    assert list(model.transform(nothing).columns) == ["x", "c", "prediction"]
    assert len(predict_labels(model, nothing)) == 0


def test_only_nulls(matrix_frame_factory):
    with pytest.raises(MixClustError, match=r"No column is left.*'x': all null"):
        MixClust().fit(matrix_frame_factory({"x": pa.nulls(3, pa.float64())}))


def test_rare_and_overlong_values_share_one_level(matrix_frame_factory):
    words = [*(f"w{index % 300}" for index in range(3000)), *["w299"] * 50, *["é" * 1001] * 99]
    frame = matrix_frame_factory({"c": words})
    model = MixClust(k=2).fit(frame)
    (column,) = model._fitted.plan.columns
    assert (len(column.levels), column.levels[0]) == (255, "w299")
    assert column.unlisted_rate == pytest.approx((45 * 10 + 99) / len(words))
    assert "the commonest 255 of 301 values" in get_reasons(model)["c"]
