import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

pytestmark = pytest.mark.matrix


def test_connect_gives_the_labels_of_classic_spark(job, classic, connect):
    assert adjusted_rand_score(job.rows["label"], classic["prediction"]) > 0.9
    pd.testing.assert_frame_equal(job.read_labels(job.run_job(connect)), classic, check_exact=True)


def test_no_message_of_communities_holds_a_table_twice(connect):
    command = [sys.executable, Path(__file__).with_name("large_graph.py"), connect]
    vertices, modularity, views = json.loads(subprocess.check_output(command))
    assert (vertices, views) == (12_000, 1)  # the result is the one view that is left
    assert modularity > 0.95
