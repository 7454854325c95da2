import html
import logging
import re
from pathlib import Path

import numpy as np
import pytest

from mixclust_spark.cli.console import Display
from mixclust_spark.progress import log

FIT = "fit sales.csv --k 3 --output out --model model --outcomes revenue,[b]lost --record run.json"


@pytest.fixture
def sales(working_directory, people):
    frame = people().assign(revenue=lambda rows: rows["spend"] * 3)
    frame["[b]lost"] = np.where((frame["plan"] == "basic") | (frame.index % 5 == 0), "gone", "kept")
    frame.to_csv("sales.csv", index=False)
    return frame


def test_the_closing_table_has_the_outcomes_and_figures_of_the_report(mixclust, sales):
    result = mixclust(FIT, "--positive-class", "[b]lost=gone", "--report", "report.html")
    page = html.unescape(Path("report.html").read_text(encoding="utf-8"))
    free = sales[sales["plan"] == "free"]
    share = free["revenue"].sum() / sales["revenue"].sum()
    outcomes = result.record["clusters"][0]["outcomes"]
    assert outcomes["revenue"]["median"] == pytest.approx(free["revenue"].median())
    assert outcomes["revenue"]["total_share"] == pytest.approx(share)
    assert outcomes["[b]lost"]["mean"] == (free["[b]lost"] == "gone").mean()
    assert "[b]lost = gone" in result.out
    assert "estimates" not in result.out
    (line,) = (line for line in result.out.splitlines() if line.split()[:2] == ["0", "150"])
    cells = re.split(r"\s{2,}", line.strip())
    assert f"{share:.0%}" in cells
    assert all(f">{cell}<" in page for cell in cells[3:])
    assert "revenue total share" in mixclust("profile sales.csv --model model").out


def test_rows_without_usable_outcomes_are_labelled_and_estimates_are_marked(mixclust, sales):
    assert "revenue mean" in mixclust(FIT).out
    result = mixclust("assign people.csv --model model --output first")
    assert "estimates" in result.out
    assert "warning" not in result.err
    sales.assign(**{"[b]lost": "reason " + sales.index.astype(str)}).to_csv(
        "later.csv", index=False
    )
    assert "not described" in mixclust("assign later.csv --model model --output second").err


def test_exclusive_rules_report_their_agreement(mixclust, sales):
    mixclust(FIT)
    result = mixclust("rules sales.csv --model model --exclusive --record rules.json")
    assert result.record["agreement"] == 1
    assert "100.0%" in result.out


@pytest.mark.parametrize(("verbose", "line_count"), [(False, 1), (True, 6)])
def test_only_slow_stages_are_shown_and_each_once(capsys, verbose, line_count):
    display = Display(quiet=False, verbose=verbose)
    with display.capture_logs():
        for name, seconds in [("Reading", 0.2), ("Merging", 3.0), ("Merging", 2.0)]:
            log.log(logging.INFO, name, extra={"stage": name})
            log.log(logging.INFO, name, extra={"stage": name, "seconds": seconds})
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == line_count
    assert "Merging took 3.0 s" in lines
    assert display.timings == {"Reading": 0.2, "Merging": 5.0}
