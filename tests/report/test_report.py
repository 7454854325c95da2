import html
import io
import itertools
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from mixclust_spark import MixClust, MixClustError
from mixclust_spark.model.settings import CHOICES

METHOD_PLOTS = {"chameleon": {"tree", "scores"}, "density_peaks": {"decision"}}


def assert_legible(figure):
    """No two texts overlap, and none leaves the figure."""
    figure.savefig(io.BytesIO(), format="png")
    (axes,) = figure.axes
    texts = [*axes.texts, axes.xaxis.label, axes.yaxis.label]
    boxes = [text.get_window_extent() for text in texts if text.get_text()]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    drawn, page = figure.get_tightbbox(), figure.bbox_inches.padded(0.01)
    assert page.contains(*drawn.min)
    assert page.contains(*drawn.max)


@pytest.mark.parametrize("method", CHOICES["method"])
def test_each_method_plots_its_diagnostics(shoppers, method):
    plots = MixClust(method=method, maxSummaries=60).fit(shoppers).plot()
    assert {"map", "profiles"} | METHOD_PLOTS.get(method, set()) <= set(plots)
    for figure in plots.values():
        assert isinstance(figure, Figure)
        assert_legible(figure)


def test_many_clusters_and_long_names_stay_legible():
    names = ["$\\oops$ " + "a long name " * 9 + end for end in "xy"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)) * 1e6, columns=names)
    for figure in MixClust(k=100, maxSummaries=400).fit(frame).plot().values():
        assert_legible(figure)


def test_the_map_has_a_dot_for_each_summary_sized_by_its_rows():
    frame = pd.DataFrame({"x": [0.5] * 8 + [1.5] * 2 + [9.5] * 4, "y": [1.0] * 10 + [7.5] * 4})
    (dots,) = MixClust(k=2).fit(frame).plot()["map"].axes[0].collections
    np.testing.assert_allclose(dots.get_offsets(), [[0.5, 1], [9.5, 7.5], [1.5, 1]], atol=1e-4)
    np.testing.assert_allclose(dots.get_sizes() / dots.get_sizes()[-1], [4, 2, 1])
    first, second, third = map(tuple, dots.get_facecolors())
    assert first == third != second


def test_the_report_holds_the_figures_the_plan_and_the_choice(model, shoppers):
    page = model.report(df=shoppers)
    for text in ("3 clusters in 600 rows", "plan = monthly", "named like an answer", "300 rows"):
        assert text in page
    assert "Figures are estimated" not in page
    assert "Figures are estimated" in model.report()
    assert all(re.match("data:|#", link) for link in re.findall(r'(?:src|href)="(.*?)"', page))


def test_the_report_opens_with_the_verdict_and_a_card_for_each_segment(shoppers):
    frame = shoppers.assign(left=shoppers.index % 4 == 0)
    model = MixClust(k=3, outcomeCols=["left"], maxSummaries=60).fit(frame).rename({2: "Spenders"})
    head, *cards = model.report(df=frame).partition('id="differ"')[0].split("<article")
    assert "The clusters are separate" in head
    assert "3 of the 3 reliably come back" in head
    text = " ".join(html.unescape(re.sub("<[^>]*>", " ", cards[2])).split())
    rule = model.rules(frame)["rule"][2]
    for part in ("Spenders 17% 100 rows", "Stable 1.00", rule, "left = true 25% 18% to 34%"):
        assert part in text
    assert "The score of each number of clusters" in model.report(df=frame)  # though k was given


def test_a_singleton_cluster_is_not_disclosed(shoppers):
    unique_row = {"tenure": 987.0, "spend": 654.0, "plan": "Ada Lovelace", "shop": "north"}
    frame = pd.concat([shoppers.iloc[:1].assign(**unique_row), *[shoppers.iloc[[1, 400]]] * 20])
    model = MixClust(k=3).fit(frame)
    assert model.clusterSizes[2] == 1
    for page in (model.report(), model.report(df=frame), model._repr_html_()):
        text = re.sub(r"<style>.*?</style>|<[^>]*>", "", page, flags=re.DOTALL)
        assert "fewer than 5 rows" in text
        assert not re.search("987|654|Ada", text)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "columns",
    [
        {"x": [1.0]},
        {"x": [1.0, 1.0, 1.0]},
        {"x": [1.5, 2.5, 9.5, 9.75] * 5},
        {"c": ["a", "b", None, ""] * 5},
        {"x": [1e300, -1e300, 1.0, 2.0, 3.5, np.inf] * 4, "日本": ["東", "西"] * 12},
        {"t": pd.to_datetime(["2020-01-01", None, "2021-05-05"] * 4), "v": [[1.0, 2], [3, 1]] * 6},
    ],
)
def test_edge_case_tables_are_reported(columns):
    frame = pd.DataFrame(columns)
    model = MixClust().fit(frame)
    for page in (model.report(), model.report(df=frame)):
        assert f"in {len(frame)} row" in page
        assert not re.search(r"[\s>:]-?(nan|inf)\b", page)
    assert "MixClustModel" in model._repr_html_()
    assert len(model.explain(frame)) == len(frame)


def test_a_file_is_replaced_only_with_overwrite(model, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("mine")
    with pytest.raises(MixClustError, match="overwrite=True"):
        model.report(path)
    assert path.read_text() == "mine"
    model.report(path, overwrite=True)
    assert path.read_text(encoding="utf-8").startswith("<!doctype html>")
    assert list(tmp_path.iterdir()) == [path]


def test_unusable_paths_are_refused(model, shoppers, tmp_path):
    (tmp_path / "file").touch()
    for path, cause in [
        (tmp_path, "is a directory"),
        (tmp_path / "file" / "report.html", "Cannot write"),
        ("s3://bucket/report.html", "is a URI"),
        (shoppers, "path comes first"),
    ]:
        with pytest.raises(MixClustError, match=cause):
            model.report(path)


def test_concurrent_rendering_leaves_global_state_unchanged(model):
    plots = [model.plot()["map"] for _ in range(3)]
    params, filters = dict(matplotlib.rcParams.copy().items()), list(warnings.filters)
    with ThreadPoolExecutor(3) as executor:
        images = set(executor.map(lambda plot: plot.to_data_url(), plots))
    assert len(images) == 1
    assert (dict(matplotlib.rcParams.copy().items()), warnings.filters) == (params, filters)


def test_the_report_shows_distributions_the_hierarchy_and_adjustments(shoppers):
    model = MixClust(k=3, covariateCols=["shop"], maxSummaries=60).fit(shoppers)
    page = model.report(df=shoppers)
    assert "Adjusted for shop." in page
    assert all('class="histogram"' in card for card in page.split("<article")[1:])
    (axes,) = model.rename({2: "Spenders"}).plot()["hierarchy"].axes
    assert {label.get_text() for label in axes.get_yticklabels()} == {"0", "1", "2 Spenders"}
