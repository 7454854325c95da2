"""Spark servers on loopback, started from pyspark's own scripts."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pyspark

HOME = Path(pyspark.__file__).parent
LOOPBACK = "127.0.0.1"
_TIMEOUT_SECONDS = 600
# These JVMs end before the optimizing compiler amortizes its cost.
JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC"


def wait_until(condition, process, log):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition():
        assert process.poll() is None, log.read_text()[-5000:]
        assert time.monotonic() < deadline, log.read_text()[-5000:]
        time.sleep(0.1)


@contextmanager
def run_process(command, log, cwd=None, **environment):
    """Yield a process, and kill it and its descendants on exit."""
    overrides = {name: str(value) for name, value in environment.items()}
    environment = os.environ | {"JAVA_TOOL_OPTIONS": JAVA_OPTIONS} | overrides
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, cwd=cwd, env=environment
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            parent = psutil.Process(process.pid)
            for member in (parent, *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


@contextmanager
def _start_server(command, directory, name, ready_message, **environment):
    log = directory / f"{name}.log"
    environment |= {
        "SPARK_HOME": HOME,
        "SPARK_LOCAL_DIRS": directory,
        "PYSPARK_PYTHON": sys.executable,
    }
    with run_process(command, log, directory, **environment) as process:
        wait_until(lambda: ready_message in log.read_text(), process, log)
        yield process


def _find_free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def start_connect_server(directory, **environment):
    """Yields its URL."""
    port = _find_free_port()
    settings = {
        "spark.connect.grpc.binding.address": LOOPBACK,
        "spark.connect.grpc.binding.port": port,
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 4,
    }
    command = [HOME / "sbin/start-connect-server.sh", "--master", "local[2]"]
    command += [f"--conf={name}={value}" for name, value in settings.items()]
    daemon = {"SPARK_NO_DAEMONIZE": 1, "SPARK_LOG_DIR": directory, "SPARK_PID_DIR": directory}
    with _start_server(
        command, directory, "connect", "Spark Connect server started", **daemon, **environment
    ):
        yield f"sc://{LOOPBACK}:{port}"


@contextmanager
def start_standalone_cluster(directory):
    """A master and two workers of one core each. Yields its URL and the workers' processes."""
    port = _find_free_port()
    url = f"spark://{LOOPBACK}:{port}"

    def start_daemon(kind, name, ready_message, *arguments):
        command = [HOME / "bin/spark-class", f"org.apache.spark.deploy.{kind}"]
        command += ["--host", LOOPBACK, "--webui-port", _find_free_port(), *arguments]
        options = "-Dspark.master.rest.enabled=false"
        return _start_server(
            command,
            directory,
            name,
            ready_message,
            SPARK_MASTER_OPTS=options,
            SPARK_SCALA_VERSION="2.13",
        )

    with ExitStack() as stack:
        stack.enter_context(
            start_daemon("master.Master", "master", "New state: ALIVE", "--port", port)
        )
        workers = []
        for name in ("first", "second"):
            size = ["--cores", 1, "--memory", "1g", "--work-dir", directory / name]
            worker = start_daemon("worker.Worker", name, "Successfully registered", *size, url)
            workers.append(stack.enter_context(worker))
        yield url, workers
