"""A param is written in `Settings`, a constructor and its docstring. These must agree."""

import inspect
import re
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path

import pytest

import mixclust_spark
from mixclust_spark import MixClust, MixClustEvaluator, MixClustModel, api
from mixclust_spark.model.settings import CHOICES, Settings
from tests.workflows.customers import make_customers


def list_documented_params(member):
    """Return the names in the Parameters section of a numpydoc docstring."""
    section = inspect.getdoc(member).partition("Parameters\n----------\n")[2].split("\n\n")[0]
    headings = re.findall(r"^\S[^:\n]*", section, re.MULTILINE)
    return [name.strip(" *") for heading in headings for name in heading.split(",")]


@pytest.mark.parametrize("cls", [MixClust, api.estimator.MixClust, MixClustEvaluator])
def test_a_constructor_shows_and_documents_every_param(cls):
    defaults = {
        name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()
    }
    assert defaults == {name: param.default for name, param in cls._declared.items()}
    assert sorted(list_documented_params(cls)) == sorted(defaults)
    assert list(MixClust._declared) == [field.name for field in fields(Settings)]


def test_the_docstring_lists_every_choice():
    choices = {choice for choices in CHOICES.values() for choice in choices}
    assert choices <= set(re.findall(r'"(\w+)"', MixClust.__doc__))


@pytest.mark.parametrize("cls", [MixClust, MixClustModel, MixClustEvaluator])
def test_every_public_method_documents_its_arguments(cls):
    for name, member in inspect.getmembers(cls, inspect.isroutine):
        if not name.startswith("_") and member.__module__.startswith("mixclust_spark"):
            arguments = [
                argument for argument in inspect.signature(member).parameters if argument != "self"
            ]
            assert list_documented_params(member) == arguments, name


def test_the_package_is_typed_and_versioned():
    assert Path(mixclust_spark.__file__).with_name("py.typed").exists()
    assert mixclust_spark.__version__ == version("mixclust-spark")


@pytest.mark.parametrize("cls", [MixClust, api.estimator.MixClust])
def test_provenance_survives_every_change(cls, tmp_path):
    rows = make_customers({0: 40, 1: 30})
    model = cls(k=2).fit(rows)._with_provenance(read={"marks": [","]})
    model.update(rows[:5]).recluster(k=2).alignTo(model).save(tmp_path)
    assert type(model).load(tmp_path)._provenance["read"] == {"marks": [","]}
