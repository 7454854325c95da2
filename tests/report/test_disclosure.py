"""No figure of a profile, rule, plot or report stands for fewer than 5 rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustModel
from mixclust_spark.model.assigners import NearestSummary

pytestmark = pytest.mark.filterwarnings("ignore:Column .* decides nearly everything")


@pytest.fixture(scope="module")
def payroll():
    """Cluster 0 has one bonus and one raise, and row 1 has a unique status."""
    random, cluster = np.random.default_rng(0), np.arange(200) % 2
    frame = pd.DataFrame(
        {
            "salary": random.normal(40 + 30 * cluster, 2),
            "age": random.normal(30 + 20 * cluster, 2),
            "bonus": np.where(cluster, random.normal(7000, 900, 200), np.nan),
            "raise": np.where(cluster, random.normal(300, 30, 200), np.nan),
            "status": np.resize(["active", "active", "left", "left"], 200).astype(object),
        }
    )
    frame.loc[0, ["bonus", "raise"]] = 6540, 876
    frame.loc[1, "status"] = "terminally ill"
    return frame


def test_means_and_values_of_one_row_are_suppressed(payroll):
    model = MixClust(k=2, outcomeCols=["raise", "status"]).fit(payroll)
    first, second = model.transform(payroll)["prediction"].head(2)
    profile = model.profile(payroll)
    assert profile.loc[first, ["bonus", "raise", "raise low"]].isna().all()
    assert profile.loc[second, "bonus"] == pytest.approx(payroll["bonus"][1::2].mean())
    assert profile.attrs["outcomes"]["status"] == "the rate of left"
    assert pd.isna(model.profile().loc[first, "bonus"])
    text = model.report(df=payroll) + profile.to_csv()
    assert not any(value in text for value in (">6540<", ">876<", "terminally"))


def test_a_listed_level_that_few_rows_still_have_is_not_named(payroll):
    frame = payroll[["salary"]].assign(ward=np.resize(["north", "oncology"], 200))
    model = MixClust(k=2).fit(frame)
    later = pd.concat([frame[::2], frame[1:6:2], frame[7:10:2].assign(ward="north")])
    assert model.transform(later)["prediction"].nunique() == 2
    assert "oncology" not in " ".join(model.rules(later)["rule"])
    assert "oncology" not in " ".join(model.profile(later)["description"])


def test_the_map_omits_a_cluster_of_one_row(payroll):
    frame = payroll[["salary", "age"]]
    fitted = MixClust(k=2, scaling="standard").fit(frame)._fitted
    summaries = fitted.summaries
    outlier = replace(
        summaries.take_summaries(np.array([0])), weights=np.ones(1), row_counts=np.ones(1)
    )
    summaries = summaries.from_parts([summaries, replace(outlier, means=outlier.means + 5)])
    labels = np.append(fitted.clustering.labels, 2).astype(np.int32)
    clustering = replace(
        fitted.clustering,
        assigner=NearestSummary(labels),
        ids=np.arange(3),
        membership=np.eye(3)[labels],
        corrections=None,
        diagnostics={},
    )
    model = MixClustModel(replace(fitted, summaries=summaries, clustering=clustering))
    (axes,) = model.plot()["map"].axes
    assert len(axes.collections[0].get_offsets()) == len(summaries) - 1
    assert {text.get_text() for text in axes.texts} == {"0", "1"}
