import glob
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.export.edge_cases import models
from tests.fixtures import in_spark

__all__ = ["in_spark", "models"]


@pytest.fixture(scope="session")
def postgres():
    """A connection to a temporary server on the loopback interface."""
    import psycopg

    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin"))[-1:]
    if not (initdb := shutil.which("initdb", path=os.pathsep.join([*debian, os.environ["PATH"]]))):
        pytest.skip("PostgreSQL is not installed")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "--username=tests", "--auth=trust", "--encoding=UTF8", "--no-sync")
        run_program("pg_ctl", "start", "-w", "-o", f"-h 127.0.0.1 -p {port} -k {directory} -F")
        try:
            address = f"host=127.0.0.1 port={port} user=tests dbname=postgres"
            with psycopg.connect(address, autocommit=True) as connection:
                yield connection
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")
