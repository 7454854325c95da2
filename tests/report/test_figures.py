"""Words and colours agree with the figures that are printed beside them."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixclust_spark import MixClust
from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.report.colours import get_effect_colour
from mixclust_spark.report.descriptions import select_features
from mixclust_spark.report.heatmap import build_heat_map
from mixclust_spark.report.histograms import Histograms
from mixclust_spark.report.sketch import SketchAggregator, SketchedCell
from mixclust_spark.report.statistics import describe_clusters
from mixclust_spark.workflows.aggregators import LabelledBatch

pytestmark = pytest.mark.filterwarnings("ignore:Column .* decides nearly everything")


def make_skewed_table(seed, shares=(0.6, 0.3, 0.1), row_count=600):
    """Each column has a shape that can put a scaled mean and a plain mean on opposite sides."""
    random = np.random.default_rng(seed)
    label = random.choice(len(shares), row_count, p=shares)

    def draw_by_group(low, high):
        return random.uniform(low, high, len(shares))[label]

    def draw_mask(low, high):
        return random.random(row_count) < draw_by_group(low, high)

    days = random.exponential(draw_by_group(5, 200))
    return pd.DataFrame(
        {
            "normal": random.normal(draw_by_group(-3, 3)),
            "tailed": random.lognormal(draw_by_group(-1, 1), draw_by_group(0.1, 2.5)),
            "negative": -random.lognormal(draw_by_group(0, 2), 1.5),
            "rate": draw_mask(0, 0.6) * random.beta(0.5, draw_by_group(0.5, 20)),
            "coded": np.where(draw_mask(0.3, 1), -1, random.poisson(draw_by_group(20, 300))),
            "orders": 1 + random.poisson(draw_by_group(0.2, 6)),
            "flag": draw_mask(0, 1).astype(int),
            "sparse": np.where(draw_mask(0, 0.9), np.nan, random.gamma(draw_by_group(0.5, 9))),
            "seen": pd.Timestamp("2024-01-01") - pd.to_timedelta(days, "D"),
            "label": label,
        }
    )


@pytest.fixture(scope="module")
def skewed_model():
    return MixClust(k=3, asOf="2024-01-01", maxSummaries=60).fit(make_skewed_table(0))


def parse_figure(text):
    return float(re.sub("[,%<>]", "", text))


def assert_colour_agrees(colour, text, overall):
    red, _, blue = bytes.fromhex(colour[1:])
    if colour != get_effect_colour(0) and red != blue + 2:
        assert np.sign(red - blue - 2) == np.sign(parse_figure(text) - parse_figure(overall))


def assert_statistics_agree(statistics):
    for line in build_heat_map(statistics, 50, 50).lines:
        for cell in (cell for cell in line if cell.effect):
            assert_colour_agrees(get_effect_colour(cell.effect), cell.text, cell.overall)
            assert cell.effect * (parse_figure(cell.text) - parse_figure(cell.overall)) > 0
    for cluster in range(len(statistics.ids)):
        for feature in select_features(statistics, cluster, 9):
            if match := re.search(
                r" (high|long ago|low|recent|(more|less) often)\b", feature.phrase
            ):
                figure = feature.comparisons[0 if "often" in match[1] else -1]
                difference = parse_figure(figure.text) - parse_figure(figure.overall)
                assert figure.text in feature.phrase
                assert (difference > 0) == (match[1] in ("high", "long ago", "more often"))
                assert difference != 0


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([(0.94, 0.06), (0.5, 0.5), (0.6, 0.2, 0.15, 0.05)]))
def test_every_word_and_colour_agrees_with_its_figure(skewed_model, seed, shares):
    frame = make_skewed_table(seed, shares)
    assert_statistics_agree(describe_clusters(skewed_model._current_fit, frame, "label"))


@pytest.mark.parametrize("is_exact", [True, False])
def test_the_colours_of_the_page_agree_with_its_figures(skewed_model, is_exact):
    frame = make_skewed_table(0) if is_exact else None
    assert_statistics_agree(describe_clusters(skewed_model._current_fit, frame))
    checked = 0
    for row in skewed_model.report(df=frame).split("<tr"):
        if overall := re.search(r'overall">([^<]+)<', row):
            for colour, text in re.findall(r'background:(#\w+)">([^<]+)<', row.split("</tr>")[0]):
                assert_colour_agrees(colour, html.unescape(text), html.unescape(overall[1]))
                checked += 1
    assert checked > 30


def describe_labels(columns, label, **params):
    frame = pd.DataFrame(columns).assign(label=label)
    return MixClust(k=2, maxSummaries=50, **params).fit(frame).profile(frame, "label")


def test_a_large_cluster_near_the_overall_mean_is_typical():
    label = (np.arange(1000) < 60).astype(int)
    orders = np.random.default_rng(0).normal(3.6 - 2.5 * label, 0.8)
    large, small = describe_labels({"orders": orders}, label)["description"]
    assert large == f"orders typical ({orders[60:].mean():.2f})"
    assert small.startswith("orders very low")


def test_a_code_is_given_with_its_share_and_the_figure_of_the_rest():
    label, index = np.arange(1000) % 2, np.arange(1000) // 2
    days = np.where((label == 0) & (index >= 25), -1, 100 + index % 25 * 4)
    first, second = describe_labels({"pdays": days}, label)["description"]
    assert (first, second) == ("pdays = -1 (95%; the rest 148)", "pdays not -1 (148)")


def test_a_skewed_column_is_described_by_its_median():
    label = np.arange(1002) % 2
    spend = np.random.default_rng(0).lognormal(5 + 3 * label, 1.2).round()
    profile = describe_labels({"spend": spend}, label)
    medians = pd.Series(spend).groupby(label).median()
    assert list(profile["description"]) == [
        f"spend low (median {medians[0]:.0f})",
        f"spend high (median {medians[1]:.0f})",
    ]
    np.testing.assert_allclose(profile["spend"], pd.Series(spend).groupby(label).mean())


@pytest.mark.parametrize("step", [1, -1])
def test_an_ordinal_is_described_by_its_levels_in_either_order(step):
    levels = ["never", "rarely", "weekly", "daily", "hourly"][::step]
    visits = np.resize(["never", "weekly", "never", "daily", "never", "hourly"], 300)
    profile = describe_labels({"use": visits}, np.arange(300) % 2, ordinalCols={"use": levels})
    ends = " to ".join(["weekly", "hourly"][::step])
    assert list(profile["description"]) == ["use = never", f"use = {ends}"]


def test_a_redundant_total_is_described_if_it_separates_best():
    random, label = np.random.default_rng(0), np.arange(800) % 2
    parts = random.dirichlet(np.ones(3), 800) * random.normal(100 + 60 * label, 5)[:, None]
    frame = pd.DataFrame(parts, columns=["a", "b", "c"]).assign(
        total=parts.sum(axis=1), label=label
    )
    model = MixClust(k=2, maxSummaries=50).fit(frame)
    assert all(line.startswith("total") for line in model.profile(frame, "label")["description"])
    statistics = describe_clusters(model._current_fit, frame, "label")
    assert build_heat_map(statistics, 1, 2).lines[0][0].column == "total"


def test_a_histogram_omits_bins_and_limits_of_few_rows():
    label = np.arange(400) % 2
    values = np.random.default_rng(0).normal(50 + 30 * label, 4)
    values[:3] = 9876
    frame = pd.DataFrame({"x": values, "label": label})
    fitted = MixClust(k=2, maxSummaries=50).fit(frame)._fitted
    histograms = Histograms.from_figures(describe_clusters(fitted, frame, "label").figures[0])
    counts = (200 * histograms.proportions).round()
    assert counts[counts > 0].min() >= 5
    assert counts.sum() > 370
    assert counts[0, 12:].sum() == counts[1, :12].sum() == 0
    assert 40 <= float(histograms.labels[0]) < float(histograms.labels[2]) <= 92


@pytest.mark.parametrize("max_bins", [200, 10_000])
def test_a_sketch_is_independent_of_order_and_partitioning(max_bins):
    random = np.random.default_rng(0)
    clusters, values = np.arange(5000) % 2, random.lognormal(3, 1, 5000) - 5
    values[::7] = -1
    aggregator = SketchAggregator(np.arange(2), [SketchedCell(0, max_bins, (-1.0,))])

    def build_sketch(parts):
        state = None
        for part in parts:
            rows = EncodedRows.from_complete(values[part, None], part[:, None], np.ones(len(part)))
            batch = aggregator.aggregate_batch(LabelledBatch(rows.numbers, rows, clusters[part]))
            state = aggregator.combine_states(state, batch) if state else batch
        return aggregator.read_distributions(state, False)[0]

    whole = build_sketch([np.arange(5000)])
    merged = build_sketch(np.array_split(random.permutation(5000), 40))
    np.testing.assert_allclose(merged, whole, rtol=1e-9)
    assert len(whole.lows) <= max_bins
    assert whole.weights[whole.highs == -1].sum() == 715
    expected = pd.Series(values).groupby(clusters).median()
    tolerance = 1e-6 if max_bins > 5000 else 0.02
    np.testing.assert_allclose(whole.compute_quantiles(0.5, 2), expected, rtol=tolerance)
