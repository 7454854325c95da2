"""A new method, assigner or column kind is one class and one registry entry."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import mixclust_spark
from mixclust_spark import MixClust, MixClustError, ModelError
from mixclust_spark.features import columns
from mixclust_spark.features.columns.base import ColumnCandidate
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.fields import Field
from mixclust_spark.features.raw import to_floats
from mixclust_spark.features.sample import RankedValues
from mixclust_spark.io.saving import schema
from mixclust_spark.merge.interface import ClusteringResult
from mixclust_spark.merge.methods import METHODS
from mixclust_spark.merge.options import MethodOption
from mixclust_spark.model.assigners import ASSIGNERS
from mixclust_spark.model.assigners.base import ScoringAssigner
from mixclust_spark.selection import planning

ROWS = pd.DataFrame({"x": np.r_[np.linspace(0, 1, 40), 5.1, 5.2, np.linspace(9, 10, 20)]})


class EqualWidthMethod:
    """Cuts the first number into k equal ranges."""

    OPTIONS: ClassVar = {"by_centre": MethodOption(int, 0, 1)}

    def merge(self, problem, k, by_centre=0):
        x = problem.summaries.means[:, 0]
        labels = np.digitize(x, np.linspace(x.min(), x.max(), (k or 2) + 1)[1:-1])
        if not by_centre:
            return ClusteringResult(labels, "Sliced.")
        centres = problem.summaries.merge_groups(labels).means
        parameters = {"clusters": np.arange(len(centres)), "centres": centres}
        return ClusteringResult(labels, "Sliced.", assigner="nearest_centre", parameters=parameters)


@dataclass(frozen=True, eq=False)
class NearestCentre(ScoringAssigner):
    saved_as: ClassVar = {"centres": "centres"}

    centres: np.ndarray

    def compute_scores(self, rows):
        return -(((rows.numbers - self.centres[:, None]) * ~rows.missing) ** 2).sum(axis=2)


@dataclass(frozen=True, kw_only=True)
class Span(Number):
    """The difference of the fields `end` and `begin`."""

    saved_as: ClassVar = {"scale": "scale"}

    @property
    def fields(self):
        return self.field, Field(("end",), "number")

    @classmethod
    def detect_candidates(cls, request, sample, unclaimed):
        column = cls(field=request.field, reason="a span")
        if request.field.name != "begin" or column.fields[1] not in unclaimed:
            return []
        return [ColumnCandidate(column, RankedValues.from_floats(column.to_raw(sample.values)))]

    def to_raw(self, values):
        return to_floats(values["end"]) - to_floats(values["begin"])


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(METHODS, "slices", EqualWidthMethod())
    monkeypatch.setitem(ASSIGNERS, "nearest_centre", NearestCentre)


@pytest.mark.parametrize("by_centre", [0, 1])
def test_a_toy_method_and_assigner_are_fitted_saved_and_loaded(by_centre, tmp_path):
    estimator = MixClust(k=3, method="slices", methodParams={"by_centre": by_centre})
    estimator.fit(ROWS).save(tmp_path)
    model = mixclust_spark.load(tmp_path)
    assert isinstance(model._fitted.clustering.assigner, NearestCentre) == by_centre
    explained = model.explain(ROWS)
    assert list(explained["prediction"]) == [0] * 40 + [2] * 2 + [1] * 20
    assert set(explained["runnerUp"][:40]) == {2}
    assert model.update(ROWS[:5]).clusterSizes == {0: 45, 1: 20, 2: 2}
    assert "Sliced." in model.report()
    with pytest.warns(mixclust_spark.MixClustWarning, match="minClusterSize"):
        assert estimator.setK(3).setMinClusterSize(20).fit(ROWS).numClusters < 3


def test_a_toy_methods_options_are_checked():
    with pytest.raises(MixClustError, match="from 0 to 1"):
        MixClust(method="slices", methodParams={"by_centre": 2}).fit(ROWS)


def test_a_model_whose_assigner_is_unknown_asks_for_an_upgrade(tmp_path):
    MixClust(method="slices", methodParams={"by_centre": 1}).fit(ROWS).save(tmp_path)
    del ASSIGNERS["nearest_centre"]
    with pytest.raises(ModelError, match=r"'nearest_centre'.*Upgrade"):
        mixclust_spark.load(tmp_path)


def test_a_toy_kind_of_column_reads_two_fields(monkeypatch, tmp_path):
    kinds = {"span": Span, **columns.KINDS}
    monkeypatch.setattr(planning, "KINDS", kinds)
    monkeypatch.setattr(schema.COLUMN, "registry", kinds)
    begin = np.random.default_rng(0).uniform(0, 1000, len(ROWS))
    frame = pd.DataFrame({"begin": begin, "end": begin + ROWS["x"]})
    MixClust(k=3, method="slices").fit(frame).save(tmp_path)
    model = mixclust_spark.load(tmp_path)
    assert list(model.inputKinds) == ["begin", "end"]
    assert list(model.profile(frame)["begin"]) == pytest.approx([0.5, 9.5, 5.15])


def test_encoded_rows_mark_missing_numbers():
    plan = MixClust(k=1).fit(ROWS)._fitted.plan
    rows = plan.encoder.encode_rows(np.array([[1.0], [np.nan], [np.inf]]))
    assert rows.missing.ravel().tolist() == [False, True, True]
    assert np.isfinite(rows.numbers).all()
