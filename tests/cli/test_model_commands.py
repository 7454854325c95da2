"""The commands that keep, edit and describe a model's clusters."""

import json
from pathlib import Path

import pandas as pd
import pytest

import mixclust_spark

REFIT = "fit people.csv --output out --previous model --model model --overwrite --record run.json"


@pytest.fixture
def fitted(mixclust, people):
    people().assign(left=["yes", "no", "no"] * 100).to_csv("people.csv", index=False)
    mixclust("fit people.csv --k 4 --outcomes left --name-col segment --output out --model model")
    return mixclust


def test_previous_inherits_every_setting_and_fresh_none(fitted):
    record = fitted(REFIT).record
    assert (record["settings"]["k"], record["settings"]["outcomeCols"]) == (4, ["left"])
    assert (record["alignment"]["kept"], record["warnings"]) == ([0, 1, 2, 3], [])
    assert (
        "Following the rows" in fitted(REFIT, "--k", 4, "--outlier-col", "score", "--verbose").err
    )
    assert list(pd.read_parquet("out").columns[-3:]) == ["prediction", "segment", "score"]

    result = fitted(REFIT, "--k", 2)
    assert "another --k, so the clusters are found afresh" in result.err
    assert (len(result.record["clusters"]), result.record["settings"]["nameCol"]) == (2, "segment")
    assert fitted(REFIT, "--fresh").record["settings"]["k"] is None


def test_edits_appear_in_the_output_of_a_refit(fitted):
    assert "--overwrite" in fitted("merge --model model --clusters 0,1", code=2).err
    fitted("merge --model model --clusters 0,1 --overwrite")
    Path("names.toml").write_text('[name]\n0 = "=SUM(A1)"\n')
    fitted("rename --previous model --model named --config names.toml --name", "2=[b]Gold, old")
    assert mixclust_spark.load("model").clusterNames == {}
    result = fitted("split people.csv --previous named --model model --cluster 0 --overwrite")
    assert "0 split into 0, 4" in result.out
    assert "[b]Gold, old: " in result.out

    assert "add --fresh" in fitted(REFIT, "--k", 2, code=2).err
    fitted(REFIT, "--output", "out.csv", "--explain", "--probability-col", "p")
    rows = pd.read_csv("out.csv")
    assert set(rows["segment"]) == {"'=SUM(A1)", "[b]Gold, old", "Cluster 3", "Cluster 4"}
    assert [len(json.loads(rows["p"][0])), *rows.columns[-3:-2]] == [4, "confidence"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rename --name 7=Gold", "no cluster with the id 7"),
        ("rename --name one=Gold", "--name takes cluster ids"),
        ("rename --name 0=Gold --name 1=Gold", "would both have the name"),
        ("merge", "merge needs --clusters ID,ID"),
        ("split people.csv --cluster 3 --parts 30", "too small to split"),
    ],
)
def test_a_bad_edit_changes_nothing(fitted, line, message):
    before = sorted(Path("model").rglob("*"))
    assert message in fitted(f"{line} --model model --overwrite", code=2).err
    assert sorted(Path("model").rglob("*")) == before


def test_profile_rules_and_stability_agree_with_the_library(fitted):
    model, rows = mixclust_spark.load("model"), pd.read_csv("people.csv")
    for command in ("profile", "rules", "stability"):
        result = fitted(f"{command} people.csv --model model --record {command}.json")
        expected = getattr(model, command)(rows).reset_index(drop=command == "rules")
        actual = pd.DataFrame(result.record[command])
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False)
        assert len(result.out.strip().splitlines()) == 5
    output = fitted("profile people.csv --model model --labels plan").out
    assert "0.3333 (0.2629 to 0.4121)" in next(
        line for line in output.split("\n") if "free" in line
    )


def test_recluster_cuts_the_hierarchy(fitted):
    root = fitted("hierarchy --model model --record run.json").record["hierarchy"][-1]
    assert (root["k"], root["rows"], root["clusters"]) == (1, pytest.approx(300), [0, 1, 2, 3])
    fitted("recluster --previous model --model coarse --k 3")
    fitted("assign people.csv --model coarse --output coarse_out")
    fine, coarse = (pd.read_parquet(path)["prediction"] for path in ("out", "coarse_out"))
    assert coarse.value_counts().to_dict() == {0: 150, 1: 100, 2: 50}
    assert coarse.groupby(fine).nunique().max() == 1
