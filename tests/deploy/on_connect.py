"""`python -m tests.deploy.on_connect ARGUMENTS` is pytest, with `spark` on a Connect server."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.deploy.servers import start_connect_server

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        start_connect_server(Path(directory), SPARK_LOCAL_IP="127.0.0.1") as url,
    ):
        os.environ["MIXCLUST_TEST_REMOTE"] = url
        sys.exit(pytest.main(sys.argv[1:]))
