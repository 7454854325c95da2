"""Jars from Maven for the tests and benchmarks that need them."""

import shutil
import subprocess
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest

CACHE = Path(__file__).parent.parent / "build" / "jars"

POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId><artifactId>jars</artifactId><version>0</version>
  <dependencies><dependency>
    <groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>
  </dependency></dependencies>
</project>"""


def fetch_jars(coordinate: str) -> list[Path]:
    """The jars of `group:artifact:version` and its runtime dependencies, for `spark.jars`."""
    directory = CACHE / coordinate.replace(":", "-")
    if not directory.exists():
        if shutil.which("mvn") is None:
            pytest.skip(f"mvn is needed to fetch {coordinate}")
        CACHE.mkdir(parents=True, exist_ok=True)
        # Renamed when complete, so that an interrupted download is never taken for a cached one.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            Path(scratch, "pom.xml").write_text(POM.format(*coordinate.split(":")))
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime"]
            subprocess.run(["mvn", "-q", "-B", *goal], cwd=scratch, check=True)
            with suppress(OSError):  # another test process has fetched the same jars meanwhile
                Path(scratch, "target", "dependency").rename(directory)
    return sorted(directory.glob("*.jar"))


def get_delta_coordinate() -> str:
    """Return the Delta coordinate for the installed pyspark and delta-spark."""
    pytest.importorskip("delta", reason="delta-spark is not installed")
    spark = ".".join(version("pyspark").split(".")[:2])
    return f"io.delta:delta-spark_{spark}_2.13:{version('delta-spark')}"


def fetch_delta_jars() -> str:
    """Delta's jars, as a value for `spark.jars`."""
    return ",".join(map(str, fetch_jars(get_delta_coordinate())))


def fetch_graphframes_jars() -> str:
    """The jars of the installed graphframes-py, as a value for `spark.jars`."""
    from mixclust_spark.graph.graphframes import get_jar_coordinate

    return ",".join(map(str, fetch_jars(get_jar_coordinate(version("pyspark")))))
