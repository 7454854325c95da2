"""Polars, Arrow, scikit-learn and pickle give what pandas does."""

import copy
import inspect
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from mixclust_spark import MixClust, MixClustError, MixClustModel, sklearn
from mixclust_spark.model.settings import OUTPUT_COLS
from tests.export.edge_cases import make_edge_case_table
from tests.frames import in_pandas

TABLE = make_edge_case_table(400, 0)
FRAME = in_pandas(TABLE)
ROLES = ["ordinal", "category", "number"]
PARAMS = {"k": 3, "relativeCols": ["bread", "wine", "fish"], "nameCol": "name"}


@pytest.fixture(scope="module")
def model():
    return MixClust(**PARAMS).fit(FRAME).rename({0: "first"})


@pytest.fixture(scope="module")
def expected(model):
    return model.transform(FRAME)["prediction"].tolist()


@pytest.mark.parametrize("frame", [TABLE, pl.from_arrow(TABLE)], ids=["arrow", "polars"])
def test_transform_returns_the_frame_type_of_its_input(frame, expected):
    frame_model = MixClust(**PARAMS, probabilityCol="chances").fit(frame)
    labelled = frame_model.transform(frame)
    assert type(labelled) is type(frame)
    assert labelled.select(TABLE.column_names).equals(frame)
    assert np.asarray(labelled["prediction"]).tolist() == expected
    assert frame_model.transform(frame[:0]).shape == (0, TABLE.num_columns + 3)
    assert frame_model.profile(frame)["rows"].tolist() == np.bincount(expected).tolist()


def test_polars_categories_keep_their_order_and_a_lazy_frame_is_refused():
    frame = pl.DataFrame({"size": ["S", "L", "M", "L"], "kind": list("abab"), "x": [1, 2, 4, 8]})
    frame = frame.cast({"size": pl.Enum(["S", "M", "L"]), "kind": pl.Categorical})
    plan = MixClust(k=2).fit(frame).columnPlan
    assert plan.set_index("column")["role"][frame.columns].tolist() == ROLES
    with pytest.raises(MixClustError, match=r"Call its collect\(\)"):
        MixClust().fit(frame.lazy())


def test_models_and_estimators_pickle(model, expected):
    for restored in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert (type(restored), restored.uid) == (MixClustModel, model.uid)
        pd.testing.assert_frame_equal(restored.explain(FRAME), model.explain(FRAME))
    assert pickle.loads(pickle.dumps(MixClust(k=4))).getK() == 4


def test_a_pickle_opens_and_labels_without_pyspark(model, expected):
    script = (
        "import pickle, sys; sys.modules['pyspark'] = None; "
        "model, row = pickle.load(sys.stdin.buffer); "
        "print(model.predict(row), model.toSQL('t')[:4])"
    )
    payload = pickle.dumps((model, TABLE.to_pylist()[0]))
    process = subprocess.run([sys.executable, "-c", script], input=payload, capture_output=True)
    assert process.stdout.decode().split() == [str(expected[0]), "WITH"], process.stderr.decode()


def test_the_clusterer_has_every_param_in_snake_case():
    sklearn_defaults = {
        n: p.default for n, p in inspect.signature(sklearn.MixClust).parameters.items()
    }
    core_defaults = {
        name: p.default for name, p in MixClust._declared.items() if name not in OUTPUT_COLS
    }
    assert sklearn_defaults == {
        re.sub("([A-Z])", r"_\1", name).lower(): core_defaults[name] for name in core_defaults
    }
    with pytest.raises(MixClustError, match="min_k=3 is more than max_k=2"):
        sklearn.MixClust(min_k=3, max_k=2).fit(FRAME)


@pytest.mark.parametrize("frame", [FRAME, pl.from_arrow(TABLE)], ids=["pandas", "polars"])
def test_the_clusterer_gives_the_same_labels_in_a_pipeline(frame, expected):
    clusterer = sklearn.MixClust(k=3, relative_cols=PARAMS["relativeCols"])
    pipeline = make_pipeline(FunctionTransformer(), clusterer)
    assert pipeline.fit_predict(frame).tolist() == pipeline.predict(frame).tolist() == expected
    assert pipeline.predict_proba(frame).argmax(axis=1).tolist() == expected


def test_the_clusterer_takes_arrays_of_numbers_and_of_objects():
    numbers = np.array([[0.1], [0.2], [np.nan], [0.3], [9.1], [9.2]])
    assert sklearn.MixClust(2).fit(numbers).predict([[9], [0]]).tolist() == [1, 0]
    mixed = np.array([[0.1, "a", 1], [0.2, "a", 2], [0.3, "a", 1], [9.1, "b", 3]], object)
    plan = sklearn.MixClust(2, categorical_cols=[2]).fit(mixed).model_.columnPlan
    assert plan["role"].tolist() == ["number", "category", "category"]


def test_the_clusterer_keeps_the_types_in_a_list_of_mixed_rows():
    rows = [[0.1, "a"], [0.2, "a"], [None, "a"], [0.3, "a"], [9.1, "b"], [9.2, "b"]]
    clusterer = sklearn.MixClust(2).fit(rows)
    assert clusterer.model_.columnPlan["role"].tolist() == ["number", "category"]
    assert clusterer.predict([(9, "b"), (0.15, None)]).tolist() == [1, 0]


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_the_clusterer_matches_columns_by_position():
    array = np.array([[0.1, 9.3], [0.2, 9.1], [0.3, 9.2], [9.1, 0.2], [9.2, 0.1]])
    unnamed = [array, pd.DataFrame(array, columns=[1, 0]), pd.DataFrame(array, columns=[7, 8])]
    named = [pd.DataFrame(array, columns=["1", "0"]), pl.DataFrame(array, schema=["1", "0"])]
    for fitted in unnamed + named:
        clusterer = sklearn.MixClust(2).fit(fitted)
        for scored in unnamed + named:
            assert clusterer.predict(scored).tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_the_clusterer_takes_the_target_from_a_column_or_from_y(make_frame):
    random, group = np.random.default_rng(0), np.arange(200) % 3 == 0
    columns = {name: random.normal(9 * group) for name in "ab"}
    target = np.where(group, "left", "stayed")
    rows, with_target = make_frame(columns), make_frame(columns | {"churn": target})
    for arguments in ((with_target,), (rows, target)):
        clusterer = sklearn.MixClust(2, target_col="churn").fit(*arguments)
        assert list(clusterer.model_.inputKinds) == ["a", "b"]
        assert clusterer.predict(rows).tolist() == clusterer.labels_.tolist() == group.tolist()


@parametrize_with_checks([sklearn.MixClust()])
@pytest.mark.filterwarnings("ignore::mixclust_spark.MixClustWarning")
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)
