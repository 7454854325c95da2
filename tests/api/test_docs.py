import inspect
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixclust_spark
from mixclust_spark import MixClust, MixClustEvaluator, MixClustModel, communities
from mixclust_spark.model.alignment import Alignment
from mixclust_spark.model.settings import CHOICES, Settings
from mixclust_spark.workflows.drift import Drift

ROOT = Path(__file__).parents[2]
# The examples of each release, in a directory named for the model format that it wrote.
RELEASED = sorted(Path(__file__).with_name("released_examples").glob("*/*.txt"))
REFERENCE = (ROOT / "docs/reference.md").read_text(encoding="utf-8")


def extract_examples(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def list_documented_names(heading):
    """Return the words in backticks in one section of the reference."""
    section = REFERENCE.split(f"\n## `{heading}`\n")[1].split("\n## ")[0]
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", section))))


def list_public_names(cls):
    """Return the public members, without those of pyspark and the accessors of params."""
    package_classes = (base for base in cls.__mro__ if base.__module__.startswith("mixclust_spark"))
    names = {name for base in package_classes for name in vars(base) if not name.startswith("_")}
    return names - {verb + name[0].upper() + name[1:] for name in names for verb in ("get", "set")}


def collect_scripts():
    """Return the released examples, which must run unchanged, and the current ones that differ."""
    ids = {path.read_text(encoding="utf-8"): f"{path.parent.name} {path.stem}" for path in RELEASED}
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        # These two pages need MLflow or the GraphFrames jar: see tests/deploy and tests/graph.
        if page.stem not in ("deploy", "graphs") and (blocks := extract_examples(page)):
            ids.setdefault("\n".join(blocks), page.name)
    return [
        pytest.param(
            script,
            "spark" if re.search(r"\b(spark|graph)\b", script) else "pandas",
            id=id_,
            marks=[pytest.mark.matrix] if id_.startswith("format1") else [],
        )
        for script, id_ in ids.items()
    ]


def make_example_table(row_count=200):
    """Return a table with each column that an example names without defining `df`."""
    random, group = np.random.default_rng(0), np.arange(row_count) % 2
    names = ["income", "age", "phase", "x", "y", "q1", "q2", "q3", "bread", "wine", "fish"]
    return pd.DataFrame({name: random.normal(20 + 10 * group) for name in names}).assign(
        signup_date=pd.date_range("2024-01-01", periods=row_count),
        floor=random.integers(3, size=row_count),
        size=random.choice(["S", "M", "L"], row_count),
        genres=np.array(["drama|war", "comedy|family"])[group],
    )


@pytest.mark.parametrize(("script", "backend"), collect_scripts())
def test_examples_run(script, backend, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"spark": request.getfixturevalue("spark")} if backend == "spark" else {}
    if "load_penguins" not in script:  # a fragment, which assumes these variables
        df = make_example_table()
        model = MixClust(k=2, maxSummaries=20).fit(df)
        namespace |= {"df": df, "model": model, "mixclust_spark": mixclust_spark}
        namespace |= {"MixClust": MixClust, "MixClustModel": MixClustModel}
        if backend == "spark":
            edges = [("a", "b", 2), ("b", "c", 1)]
            namespace["graph"] = namespace["spark"].createDataFrame(edges, ["src", "dst", "calls"])
        if "(orders)" in script:
            namespace["orders"] = df.rename(columns={"signup_date": "InvoiceDate"}).assign(
                CustomerID=np.arange(len(df)) % 40
            )
        if "MixClustModel.load" in script:
            model.save("models/segments")
    exec(script, namespace)
    assert any(isinstance(value, MixClustModel) for value in namespace.values())


def test_no_public_name_is_missing():
    assert [name for name in mixclust_spark.__all__ if f"`{name}`" not in REFERENCE] == []
    choices = {choice for choices in CHOICES.values() for choice in choices}
    results = {field.name for result in (Alignment, Drift) for field in fields(result)}
    expected = {
        "MixClust": list_public_names(MixClust) | choices,
        "MixClustModel": (list_public_names(MixClustModel) - list_public_names(MixClust)) | results,
        "MixClustEvaluator": list_public_names(MixClustEvaluator),
        "communities": set(inspect.signature(communities).parameters),
    }
    for heading, names in expected.items():
        assert names - list_documented_names(heading) == set(), heading


def test_signatures_and_defaults_are_current():
    for name in list_public_names(MixClustModel) - list_public_names(MixClust):
        if inspect.isfunction(method := getattr(MixClustModel, name)):
            _, *arguments = inspect.signature(method).parameters.values()
            signature = ", ".join(
                str(argument.replace(annotation=argument.empty)) for argument in arguments
            )
            assert f"`{name}({signature})`" in REFERENCE
    for setting in fields(Settings):
        if setting.default is not None:
            assert re.search(rf"\| `{setting.name}` \| `?{setting.default}`? \|", REFERENCE)
