"""Every type and every unusual name, in one table that each engine fits once."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustError, MixClustModel
from mixclust_spark.backends.spark import sql as spark_sql
from mixclust_spark.backends.spark import table as spark_table
from mixclust_spark.backends.table import as_table
from tests.backends.all_types import CATEGORIES, GROUP, NUMBERS, SMALL, TABLE
from tests.frames import assert_same_model, get_reasons, get_roles, in_pandas, predict_labels


@cache
def fit_table(make):
    frame = make(TABLE)
    return frame, MixClust(k=2, asOf="2024-01-01T00:00Z").fit(frame)


def read_raw_cells(plan, frame):
    """Return the raw cells that the executors receive."""
    table = as_table(frame)
    if isinstance(frame, pd.DataFrame):
        raw = plan.to_raw({field.name: table.get_values(field) for field in plan.fields})
    else:
        remote = spark_table.SparkTable(frame)
        cells = spark_sql.build_source_cells(
            plan, {f.name: remote.get_leaf(f) for f in plan.fields}
        )
        rows = frame.select(*spark_sql.pack_cells(cells)).collect()
        raw = np.array([np.concatenate(row) for row in rows])
    return raw


def test_roles_follow_the_types(frame_factory):
    used = {
        name: role
        for name, role in get_roles(fit_table(frame_factory)[1]).items()
        if role != "left out"
    }
    numbers = [*NUMBERS, "vector[0]", "vector[2]", "person.age"]
    categories = [*CATEGORIES, "person.home.the.city"]
    assert used == dict.fromkeys(numbers, "number") | dict.fromkeys(categories, "category")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("map", "cannot be clustered"),
        ("binary", "type binary cannot be clustered"),
        ("person.photo", "type binary cannot be clustered"),
        ("tags", "no tag tells rows apart"),
        ("ragged", "unequal length"),
        ("review", "free text"),
        ("document", "free text"),
        ("email", "a key"),
        ("customer_id", "a key"),
        ("position", "a row number"),
        ("constant", "constant"),
        ("vector[1]", "constant"),
        ("nothing", "all null"),
        ("only NaN", "all null"),
        ("Label", "an answer"),
    ],
)
def test_what_is_left_out_has_its_reason(frame_factory, name, reason):
    assert reason in get_reasons(fit_table(frame_factory)[1])[name]


def test_the_plan_states_every_decision(frame_factory):
    plan = fit_table(frame_factory)[1].columnPlan
    assert list(plan.columns) == ["column", "role", "scaling", "weight", "reason"]
    assert (plan.reason != "").all()
    assert ((plan.scaling != "") == (plan.role == "number")).all()
    assert ((plan.weight > 0) == (plan.role != "left out")).all()


def test_the_groups_are_found_and_the_input_is_unchanged(frame_factory):
    frame, model = fit_table(frame_factory)
    labelled = model.transform(frame)
    if isinstance(frame, pd.DataFrame):
        pd.testing.assert_frame_equal(labelled.drop(columns="prediction"), frame_factory(TABLE))
    else:
        assert labelled.schema[:-1] == frame.schema
        assert [repr(row[:-1]) for row in labelled.collect()] == [
            repr(row[:]) for row in frame.collect()
        ]
    assert predict_labels(model, frame).tolist() == GROUP.tolist()


def test_each_number_keeps_the_groups_apart_when_encoded(frame_factory):
    frame, model = fit_table(frame_factory)
    plan = model._fitted.plan
    raw = read_raw_cells(plan, frame)
    encoded = plan.encoder.encode_rows(raw).numbers
    for index, column in enumerate(plan.numbers):
        present = np.isfinite(raw[:, index])
        assert present.sum() > 110, column.name
        assert abs(np.corrcoef(encoded[present, index], GROUP[present])[0, 1]) > 0.98, column.name


@pytest.mark.parametrize("name", ["int64 high", "int64 low", "uint64", "whole decimal"])
def test_64_bit_values_are_exact_beside_nulls(frame_factory, name):
    frame, model = fit_table(frame_factory)
    plan = model._fitted.plan
    cells = read_raw_cells(plan, frame)[:, [column.name for column in plan.columns].index(name)]
    present = TABLE[name].is_valid().to_numpy()
    assert np.isnan(cells[~present]).all()
    assert (cells[present] - cells[present].min()).tolist() == SMALL[present].tolist()


def test_both_engines_encode_alike(in_spark):
    (local, model), (remote, _) = fit_table(in_pandas), fit_table(in_spark)
    plan = model._fitted.plan
    raws = [read_raw_cells(plan, frame) for frame in (local, remote)]
    np.testing.assert_array_equal(*(np.where(np.isfinite(raw), raw, np.nan) for raw in raws))
    for first, second in zip(*map(plan.encoder.encode_rows, raws), strict=True):
        np.testing.assert_array_equal(first, second)


def test_a_table_that_is_its_own_sample_gives_one_model_through_either(in_spark):
    assert_same_model(fit_table(in_pandas)[1], fit_table(in_spark)[1])


@pytest.mark.matrix
def test_packed_sampling_gives_the_same_model(in_spark, monkeypatch):
    monkeypatch.setattr(spark_table, "_MAX_GROUPING_COLUMNS", 1)
    shifted = {"a": [1, None, None, 1], "b": [None, 1, None, None], "c": ["", "", "", None]}
    arrays = {"v": [[1.0, None], [None, 1.0], [2.0, 2.0], [2.0, 2.0]], "x": [1, 1, 2, 2]}
    for table in (TABLE, shifted, arrays):
        models = [MixClust(k=2).fit(make(table)) for make in (in_pandas, in_spark)]
        assert_same_model(*models)


def test_names_and_values_survive_saving(frame_factory, tmp_path):
    frame, model = fit_table(frame_factory)
    model.save(str(tmp_path / "model"))
    loaded = MixClustModel.load(str(tmp_path / "model"))
    assert_same_model(model, loaded)
    assert get_reasons(loaded) == get_reasons(model)
    assert predict_labels(loaded, frame).tolist() == GROUP.tolist()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("map", "'map' has type .* cannot be clustered"),
        ("person.photo", "'person.photo' has type binary"),
        ("review", "'review' is free text"),
        ("ragged", "'ragged' holds arrays of lengths 1 to 3"),
    ],
)
def test_what_cannot_be_clustered_is_refused_by_name(frame_factory, name, message):
    with pytest.raises(MixClustError, match=message):
        MixClust(inputCols=[name, "float64"]).fit(fit_table(frame_factory)[0])


def test_fields_are_named_by_path_in_any_case_and_with_backticks(frame_factory):
    names = ["PERSON", "`a.b`", "with `backticks`", "Label"]
    model = MixClust(inputCols=names, excludeCols=["person.Age"], k=2).fit(
        fit_table(frame_factory)[0]
    )
    assert set(model.inputKinds) == {"person.home.the.city", "a.b", "with `backticks`", "Label"}
