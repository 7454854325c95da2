"""Import layering, the executors' dependencies, and operation without pyspark."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pyarrow as pa
import pytest
from pyspark import cloudpickle

from mixclust_spark import MixClust
from mixclust_spark.backends.arrow.table import LocalTable
from mixclust_spark.backends.spark import tasks as spark_tasks
from tests.frames import in_pandas, make_two_groups

# A module set to None cannot be imported. numba imports scipy only if it is available.
EXECUTOR = """
import pickle, sys
import pyspark.cloudpickle
sys.modules.update(dict.fromkeys(
    "scipy sklearn xxhash duckdb matplotlib jinja2 pymetis rich threadpoolctl narwhals".split()
))
import pyarrow as pa
mapping, reducing, *aggregating, udfs, raw = pickle.load(sys.stdin.buffer)
records = pa.Table.from_batches(mapping([pa.record_batch([raw], ["raw"])]))
ordered = records.sort_by([("key", "ascending"), ("order", "ascending")])
results = list(reducing(ordered.to_batches()))
print(len(results) > 8, *(len(udf(raw)) for udf in udfs))
"""


PACKAGE = Path(__file__).parents[1] / "mixclust_spark"
# A layer may import only later layers. Top-level modules are below all layers.
LAYERS = [
    "cli",
    "ml",
    "sklearn",
    "mlflow",
    "api",
    "events",
    "io",
    "graph",
    "export",
    "report",
    "workflows",
    "backends",
    "model",
    "merge",
    "mixture",
    "summarize",
    "selection",
    "features",
]


def collect_imports():
    """Return the set of imported modules for each module of the package."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in PACKAGE.rglob("*.py")
    }
    imported = {name: set() for name in paths}
    for name, path in paths.items():
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                assert not getattr(node, "level", 0), f"{name} has a relative import"
                parent = getattr(node, "module", None)
                full = f"{parent}.{alias.name}" if parent else alias.name
                imported[name].add(full if full in paths or not parent else parent)
    del imported["mixclust_spark"]  # the root package imports lazily
    return imported


IMPORTS = collect_imports()


def get_layer_index(module):
    layer = [*module.split("."), ""][1]
    return LAYERS.index(layer) if layer in LAYERS else len(LAYERS)


def test_every_subpackage_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS) - {
        "sklearn",
        "mlflow",
    }


def test_imports_follow_the_layer_order():
    internal = [(a, b) for a in IMPORTS for b in IMPORTS[a] if b in IMPORTS]
    assert [(a, b) for a, b in internal if get_layer_index(b) < get_layer_index(a)] == []


def test_there_is_no_import_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= set(IMPORTS)  # or else it raises


def test_only_the_spark_parts_import_pyspark():
    spark_parts = ("ml", "backends.spark", "graph", "io")
    allowed = tuple(f"mixclust_spark.{part}" for part in spark_parts)
    importers = [a for a in IMPORTS if any(b.startswith("pyspark") for b in IMPORTS[a])]
    assert [name for name in importers if not name.startswith(allowed)] == []


def run_script(script, **options):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, **options)


@pytest.mark.parametrize("method", ["auto", "modularity"])
def test_executors_need_only_numpy_pyarrow_and_numba(monkeypatch, method):
    tasks, map_reduce = [], LocalTable.map_reduce

    def record_tasks(table, plan, weighting, mapper, reducer):
        tasks.extend(
            [
                spark_tasks.make_map_task(mapper, plan.derivation),
                spark_tasks.make_reduce_task(reducer),
            ]
        )
        return map_reduce(table, plan, weighting, mapper, reducer)

    monkeypatch.setattr(LocalTable, "map_reduce", record_tasks)
    group, x = make_two_groups(60_000)
    frame = in_pandas({"x": x, "c": group > 0})
    model = MixClust(k=2, maxSummaries=20, method=method, outlierCol="outlier_score").fit(frame)
    model.drift(frame[:9])
    model = model.split(0, frame[:900]).setNameCol("name").setProbabilityCol("probabilities")
    monkeypatch.setattr(LocalTable, "with_columns", lambda table, plan, outputs: outputs)
    compute, schema = model.explain(frame)
    udfs = [spark_tasks.make_arrow_udf(compute, model._fitted.plan.derivation, schema)]
    raw = pa.array(
        [[float(index), 0.5, 1.0] for index in range(100)]
    )  # distant enough to create summaries
    result = run_script(EXECUTOR, input=cloudpickle.dumps([*tasks, udfs, raw]))
    assert result.stdout.split() == [b"True", b"100"], result.stderr.decode()


@pytest.mark.parametrize("name", ["MixClustEvaluator", "communities"])
def test_without_pyspark_the_error_says_what_to_install(name):
    result = run_script(
        f"import sys; sys.modules['pyspark'] = None; from mixclust_spark import {name}"
    )
    assert b"ImportError: mixclust_spark needs pyspark" in result.stderr
    assert b"`spark` extra" in result.stderr


def test_pandas_starts_no_jvm():
    script = """
import pandas as pd, pyspark
from mixclust_spark import MixClust
frame = pd.DataFrame({"x": [0.0, 0.0, 9.0]})
print(*MixClust(k=2).fit(frame).transform(frame).prediction, pyspark.SparkContext._gateway)
"""
    assert run_script(script).stdout.split() == [b"0", b"0", b"1", b"None"]


def test_without_pyspark_a_model_is_fitted_saved_loaded_and_reported(tmp_path):
    script = """
import sys
sys.modules["pyspark"] = None
import pandas as pd, mixclust_spark
frame = pd.DataFrame({"x": [0.0, 0.0, 0.5, 9.0], "c": list("aaab")})
estimator = mixclust_spark.MixClust(k=3)
estimator.fit(frame, {estimator.k: 2})._with_provenance(file="a.csv").save("model")
model = mixclust_spark.load("model").update(frame)
print(*model.transform(frame, {"predictionCol": "id"}).id, *model.profile(frame).rows)
print(type(model).__module__, model._provenance["file"], "2 clusters" in model.report())
"""
    result = run_script(script, cwd=tmp_path)
    expected = b"0 0 0 1 3 1 mixclust_spark.api.model a.csv True"
    assert result.stdout.split() == expected.split(), result.stderr.decode()
