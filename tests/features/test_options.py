"""Roles and weights that the user gives."""

import numpy as np
import pyarrow as pa
import pytest

from mixclust_spark import MixClust, MixClustError, MixClustWarning
from tests.frames import (
    assert_same_model,
    get_roles,
    in_pandas,
    is_same_partition,
    make_two_groups,
    predict_labels,
)

GROUP, X = make_two_groups()
SIZES = ["XS", "S", "M", "L", "XL", "XXL", "3XL"]


def compute_distances(model, columns):
    """From the first of some rows to each of the others, as the model encodes them."""
    plan = model._fitted.plan
    numbers = plan.encoder.encode_rows(plan.to_raw(columns)).numbers
    return np.linalg.norm(numbers[1:] - numbers[0], axis=1)


def test_given_roles_and_weights_show_in_the_plan(frame_factory):
    size = np.array(SIZES)[5 * GROUP + np.arange(120) % 2]
    frame = frame_factory(
        {"x": X, "floor": GROUP * 0.5, "size": size, "stars": 9 - 8 * GROUP, "ok": GROUP > 0,
         "noise": np.sin(X * 99)}
    )  # fmt: skip
    model = MixClust(
        categoricalCols=["floor"],
        ordinalCols={"size": SIZES, "stars": [9, 5, 1], "ok": [False, True]},
        columnWeights={"x": 2.5, "noise": 0},
        k=2,
    ).fit(frame)
    ordinals = dict.fromkeys(["size", "stars", "ok"], "ordinal")
    assert get_roles(model) == {"x": "number", "floor": "category", "noise": "left out"} | ordinals
    assert model.columnPlan.set_index("column").weight["x"] == 2.5
    assert predict_labels(model, frame).tolist() == GROUP.tolist()


def test_ordinal_levels_are_evenly_spaced_in_the_given_order():
    model = MixClust(ordinalCols={"size": SIZES}, k=2).fit(in_pandas({"size": SIZES[::2] * 5}))
    actual = compute_distances(model, {"size": pa.array(SIZES)})
    assert actual / actual[0] == pytest.approx([1, 2, 3, 4, 5, 6], rel=1e-5)


def test_a_column_weight_multiplies_distances():
    frame = in_pandas({"a": X, "b": X})
    model = MixClust(columnWeights={"a": 1, "b": 3}, k=2).fit(frame)
    along_a, along_b = compute_distances(
        model, {"a": pa.array([0, 1, 0]), "b": pa.array([0, 0, 1])}
    )
    assert along_b == pytest.approx(3 * along_a, rel=1e-5)


def test_a_field_overrides_the_weight_of_its_struct():
    frame = in_pandas({"s": [{"a": x, "b": -x} for x in X]})
    model = MixClust(columnWeights={"s.a": 3, "s": 2}, k=2).fit(frame)
    assert dict(model.columnPlan[["column", "weight"]].to_numpy()) == {"s.a": 3, "s.b": 2}


def test_a_row_of_weight_3_counts_as_three_rows(frame_factory):
    weights, x, group = np.arange(60) % 4, X[:60], GROUP[:60]  # too few rows for any pooling
    table = pa.table({"x": np.where(weights, x, 1e4), "c": np.where(weights, group > 0, None)})
    weighted = MixClust(weightCol="w", k=2).fit(frame_factory(table.append_column("W", [weights])))
    repeated = MixClust(k=2).fit(in_pandas(table.take(np.repeat(np.arange(60), weights))))
    assert_same_model(weighted, repeated)
    assert weighted.clusterSizes == {0: 60, 1: 30}
    assert get_roles(weighted)["W"] == "left out"


def test_weights_count_beyond_the_sample_too(matrix_frame_factory):
    group, x = make_two_groups(60_000)
    weights = np.where(group, 3.0, 0.25) * (np.arange(60_000) % 2)
    frame = matrix_frame_factory({"x": x, "w": weights})
    model = MixClust(weightCol="w", k=2, maxSummaries=50).fit(frame)
    assert model.clusterSizes == {0: 30_000, 1: 5_000}
    assert is_same_partition(predict_labels(model, frame), group)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2], "a negative weight\\."),
        ([1, None], "null or not finite"),
        ([1, np.nan], "null or not finite"),
        ([1, np.inf], "null or not finite"),
        ([0, 0], "no weight above 0"),
        ([1, 1e300], "Scale the weights"),
        (["1", "2"], "must be one column of numbers"),
    ],
)
def test_bad_row_weights_are_refused(frame_factory, weights, message):
    with pytest.raises(MixClustError, match=f"weightCol 'w'.*{message}"):
        MixClust(weightCol="w").fit(frame_factory({"x": [1.0, 2.0], "w": weights}))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"inputCols": ["incme"]}, "inputCols names 'incme'.*Did you mean 'income'"),
        ({"excludeCols": ["zzz"]}, "excludeCols names 'zzz'.*It has: income, size, v"),
        ({"categoricalCols": ["zzz"]}, "categoricalCols names 'zzz'"),
        ({"columnWeights": {"zzz": 1}}, "columnWeights names 'zzz'"),
        ({"weightCol": "zzz"}, "weightCol names 'zzz'"),
        ({"inputCols": "income"}, r"must be a list, such as \['income'\]"),
        ({"inputCols": []}, "No column is left"),
        ({"columnWeights": {"income": -1}}, r"columnWeights\['income'\] must be a number from 0"),
        ({"columnWeights": {"income": float("nan")}}, "must be a number from 0"),
        ({"ordinalCols": {"size": ["S", "L"]}}, "'size' holds values that its levels.*1 of 2"),
        ({"ordinalCols": {"size": {"S", "M"}}}, "a set has no order"),
        ({"ordinalCols": {"size": ["S", "S"]}}, "two or more different levels"),
        ({"ordinalCols": ["size"]}, "ordinalCols must be a dict"),
        ({"ordinalCols": {"income": ["low", "high"]}}, "lists 'low' .* which holds numbers"),
        ({"ordinalCols": {"size": ["S", "M"]}, "categoricalCols": ["size"]}, "in both"),
        ({"categoricalCols": ["v"]}, "'v' is an array"),
    ],
)
def test_bad_options_are_named(params, message):
    frame = in_pandas({"income": [1.0, 2.0], "size": ["S", "M"], "v": [[1.0], [2.0]]})
    with pytest.raises(MixClustError, match=message):
        MixClust(**params).fit(frame)


def test_a_role_for_a_column_outside_input_cols_draws_a_warning():
    with pytest.warns(MixClustWarning, match="inputCols leaves out 'c'"):
        MixClust(inputCols=["x"], categoricalCols=["c"], k=2).fit(in_pandas({"x": X, "c": GROUP}))
