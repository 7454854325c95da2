import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"

# Each notebook's expected state, checked in an appended cell.
FINAL_ASSERTIONS = {
    "event_log": "assert model.numClusters >= 3 and migration.to_numpy().sum() == 1500",
    "quick_start": "assert model.evaluate(table, 'species')['purity'] > 0.75",
    "customer_segmentation": "assert len(names) == 6 and model.clusterNames == names",
    "outlier_triage": "assert (checked['outlier'] > 0.5).tolist() == [False, True, True]",
}


def run_notebook(notebook, directory):
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": directory}}).execute()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.matrix
@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_in_a_fresh_kernel(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PYSPARK_SUBMIT_ARGS", "--conf spark.ui.enabled=false pyspark-shell")
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(
        new_code_cell(FINAL_ASSERTIONS[path.stem] + "\n'spark' in dir() and spark.stop()")
    )
    run_notebook(notebook, tmp_path)


def test_the_quick_start_runs(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    if remote := os.environ.get("MIXCLUST_TEST_REMOTE"):
        monkeypatch.setenv("SPARK_REMOTE", remote)  # as a Spark Connect user would set it
    cells = nbformat.read(NOTEBOOKS / "quick_start.ipynb", as_version=4).cells
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    exec("\n".join([*code, FINAL_ASSERTIONS["quick_start"]]), {})
    assert list(tmp_path.glob("*/penguins.html"))


def test_a_kernel_shows_progress_the_model_and_its_plots(tmp_path):
    sources = [
        "import logging, pandas as pd, mixclust_spark as m\n"
        "frame = pd.DataFrame({'x': [1.5, 2.5, 2, 8.5, 9.5, 9] * 2})",
        "model = m.MixClust(k=2).fit(frame)",
        "model",
        "model.plot()['map']",
        "logging.getLogger('mixclust_spark').setLevel('WARNING')\nmodel = model.recluster(k=2)",
    ]
    notebook = new_notebook(cells=[new_code_cell(source) for source in sources])
    _, (progress,), (view,), (figure,), silenced = run_notebook(notebook, tmp_path)
    assert all(name in progress.data["text/html"] for name in ("Profiling", "Merging"))
    assert "<progress" not in progress.data["text/html"]
    assert "x high" in view.data["text/html"]
    assert "image/png" in figure.data
    assert silenced == []
