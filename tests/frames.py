"""One Arrow table as a pandas or a Spark frame, and what the tests ask of a model."""

from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


class FrameFactory:
    """Called with an Arrow table or its columns; makes Spark frames if it has a session."""

    def __init__(self, spark=None, directory=None):
        self.spark, self.directory, self.numbers = spark, directory, count()

    def __call__(self, columns):
        table = columns if isinstance(columns, pa.Table) else pa.table(columns)
        if self.spark is None:
            return table.to_pandas(types_mapper=NULLABLE.get)
        path = str(self.directory / f"{next(self.numbers)}.parquet")
        pq.write_table(table, path)
        return self.spark.read.parquet(path)


in_pandas = FrameFactory()


def predict_labels(model, frame):
    """In the order of the rows, which a Spark frame from one file keeps."""
    labelled = model.transform(frame)
    if isinstance(labelled, pd.DataFrame):
        return labelled["prediction"].to_numpy().ravel()
    return np.array([row[0] for row in labelled.select("prediction").collect()])


def get_roles(model):
    return dict(model.columnPlan[["column", "role"]].to_numpy())


def get_reasons(model):
    return dict(model.columnPlan[["column", "reason"]].to_numpy())


def is_same_partition(actual, expected):
    pairs = set(zip(actual, expected, strict=True))
    return len(pairs) == len(set(actual)) == len(set(expected))


def assert_same_model(first, second):
    first, second = first._fitted, second._fitted
    assert first.plan.columns == second.plan.columns
    for name in ("weights", "means", "variances", "level_frequencies"):
        assert np.array_equal(getattr(first.summaries, name), getattr(second.summaries, name)), name
    assert np.array_equal(first.clustering.labels, second.clustering.labels)


def make_two_groups(rows=120, seed=0):
    """Each row's group, two thirds of them 0, and a number in which the groups are far apart."""
    group = (np.arange(rows) % 3 == 0).astype(int)
    return group, 10.0 * group + np.random.default_rng(seed).uniform(-1, 1, rows)
