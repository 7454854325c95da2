"""The recipe in docs/deploy.md logs a model that loads where the package is not installed."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.matrix

ROOT = Path(__file__).parents[2]

START = """
import json, mlflow
from pyspark.sql import SparkSession
quiet = {"spark.ui.enabled": False, "spark.sql.shuffle.partitions": 2}
spark = SparkSession.builder.master("local[1]").config(map=quiet).getOrCreate()
df = spark.sql("SELECT explode(array(0.1D, 0.2D, 0.3D, 9.1D, 9.2D)) AS x")
"""
FIT = """
from pyspark.ml import Pipeline
from mixclust_spark import MixClust
pipeline = Pipeline(stages=[MixClust(k=2)]).fit(df)
"""
DOWNLOAD = "\nprint(mlflow.artifacts.download_artifacts(logged.model_uri, dst_path='logged'))"
LABEL = """
import mixclust_spark, sys
labelled = mlflow.spark.load_model(sys.argv[1]).transform(df)
print(json.dumps([mixclust_spark.__file__, [row.prediction for row in labelled.collect()]]))
"""


def create_environment(directory):
    """Create an environment that links every other library of this one, to avoid downloads."""
    venv.create(directory, symlinks=True)
    libraries = Path(sysconfig.get_path("purelib", vars={"base": directory}))
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if "mixclust" not in library.name:
            (libraries / library.name).symlink_to(library)
    return directory / "bin" / "python"


def test_a_logged_model_brings_its_wheel(tmp_path):
    def run_python(python, *arguments, cwd=tmp_path, code=0):
        settings = {
            "MLFLOW_ALLOW_FILE_STORE": "true",
            "MLFLOW_DFS_TMP": str(tmp_path / "scratch"),
            "MLFLOW_TRACKING_URI": (tmp_path / "runs").as_uri(),
            "PYSPARK_PYTHON": str(python),
        }
        process = subprocess.run(
            [python, *arguments], cwd=cwd, env=os.environ | settings, capture_output=True, text=True
        )
        assert process.returncode == code, process.stderr[-3000:]
        return process.stdout.strip().rpartition("\n")[2]

    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)
    (recipe,) = [block for block in blocks if "log_model" in block]
    run_python(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=ROOT
    )
    model = tmp_path / run_python(sys.executable, "-c", START + FIT + recipe + DOWNLOAD)

    python = create_environment(tmp_path / "elsewhere")
    run_python(python, "-c", "import mixclust_spark", code=1)
    run_python(python, "-m", "pip", "install", "--no-index", "-r", "requirements.txt", cwd=model)
    package, labels = json.loads(run_python(python, "-c", START + LABEL, model))
    assert Path(package).is_relative_to(tmp_path / "elsewhere")
    assert labels == [0, 0, 0, 1, 1]
