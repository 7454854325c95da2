"""A table with every column kind and with edge-case strings, and a model for each assigner."""

import datetime as dt
from functools import cache
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from sklearn.datasets import make_moons

from mixclust_spark import MixClust
from mixclust_spark.merge.methods import METHODS
from mixclust_spark.workflows import sampling
from tests.features.kinds import PARAMS, make_all_kinds_table

TEXTS = ["it's", 'a "b"', "back\\slash\\", "${x}", "{{ y }}", "'; DROP TABLE t; --", "é\n\t%s", ""]
SPECIAL_NAME = 'my "plan".`a` ${b}\'s'
NAMES = {0: TEXTS[5], 1: "{% raw %}\\", 2: "café"}


def make_edge_case_table(count, seed):
    """The clusters overlap, so many rows are near a boundary. A nonzero `seed` adds new values."""
    table, group = make_all_kinds_table(count, seed, null_rate=0.1)
    random = np.random.default_rng([seed, 1])

    def shuffle_cells(values):  # permutes 60% of the cells across clusters
        others = np.where(random.random(count) < 0.6, random.permutation(count), np.arange(count))
        return values.take(others)

    def add_nulls(values, type_=None):
        return pa.array(values, type_, mask=random.random(count) < 0.05)

    def draw_numbers(step):
        return step * group + random.normal(size=count)

    factor, years = random.normal(size=count), draw_numbers(1.5)
    micros = (1.7e15 + 3e12 * draw_numbers(1)).astype(np.int64)
    texts = np.array([*TEXTS, "unseen"])[(2 * group + random.integers(4 + bool(seed), size=count))]
    points = make_moons(count, noise=0.08, random_state=seed)[0]
    outliers = [np.nan, np.inf, 1e200, 400.0] * (count // 100) if seed else []
    columns = {name: shuffle_cells(table[name]) for name in table.column_names}
    columns |= {
        SPECIAL_NAME: add_nulls(texts),
        "select": add_nulls(draw_numbers(1) > 1),
        "size": add_nulls(
            np.array(["S", "M", "L"])[draw_numbers(0.8).round().clip(0, 2).astype(int)]
        ),
        "spend": np.where(
            draw_numbers(1) < 0.5, 0, np.exp(3 + draw_numbers(0.7) + factor).round(2)
        ),
        "visits": np.append(outliers, (draw_numbers(1) + factor)[len(outliers) :]),
        "score": np.where(random.random(count) < 0.05, 99999, 9 * (draw_numbers(0.5) - factor)),
        "years": add_nulls(years) if seed else years,
        "months": 12 * years,
        "store_id": add_nulls(random.integers(3, size=count) + group),
        "serial": add_nulls(2**62 + (1e6 * draw_numbers(1)).astype(np.int64)),
        "joined": add_nulls(micros, pa.timestamp("us", "UTC")),
        "born": add_nulls(
            [dt.date(1980, 1, 1) + dt.timedelta(int(d)) for d in 900 * draw_numbers(1)]
        ),
        "pair": add_nulls(np.column_stack([draw_numbers(1), draw_numbers(-1)]).tolist()),
        "kind_a": (group + random.integers(2, size=count) == 1) * 1,
        "x": points[:, 0],
        "y": points[:, 1],
    }
    return pa.table(columns)


@cache
def fit_edge_case_model(name):
    table, params = (
        make_edge_case_table(900, 0),
        {**PARAMS, "ordinalCols": {"size": ["S", "M", "L"]}},
    )
    params |= {"k": 3, "excludeCols": ["x", "y"], "maxSummaries": 60, "asOf": "2025-01-01"}
    match name:
        case "free shape":
            return MixClust(k=2, inputCols=["x", "y"], maxSummaries=200).fit(table)
        case "own correlations":
            x, noise = table["x"].to_numpy(), table["visits"].to_numpy() / 20
            lines = pa.table({"x": x, "y": np.resize([-1, 1], 900) * x + noise})
            return MixClust(k=2, method="mixture").fit(lines)
        case "edited":
            return MixClust(**params | {"k": 4}).fit(table).split(0, table).merge(1, 2)
        case "shortlists":
            with patch.multiple(sampling, _MAX_SAMPLE_ROWS=600, _MIN_SAMPLE_ROWS=600):
                inputs = ["x", "y", "years"]
                return MixClust(k=4, inputCols=inputs, maxSummaries=250, method="annce").fit(table)
        case "groups and ratings":
            groups = {"all": ["size", "select", "visits", "likes", "score"]}
            return MixClust(**params | {"relativeCols": ["pair"]}, columnGroups=groups).fit(table)
        case "summary" | "dominance" | "cooccurrence":
            return MixClust(**params, method="ppa_fusion", distance=name).fit(table)
    return MixClust(**params, method=name).fit(table).rename(NAMES)


MODELS = ["free shape", "own correlations", "auto", "edited", "shortlists", "groups and ratings"]
MODELS += ["summary", "dominance", "cooccurrence", *list(METHODS)[1:]]


@pytest.fixture(scope="session")
def models():
    return fit_edge_case_model
