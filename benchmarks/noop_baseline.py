"""The no-op baseline: the passes of a fit and of labelling, with kernels that do nothing."""

import sys

import numpy as np
import pyarrow as pa
from pyspark import cloudpickle

from mixclust_spark import MixClust
from mixclust_spark.backends.protocol import OutputColumns
from mixclust_spark.backends.table import as_table
from mixclust_spark.workflows.sampling import count_weighted_rows, draw_sample

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # the workers cannot import this module
_PLANS = {}


def _consume_batches(batches):
    for _ in batches:
        pass
    yield from ()


def _predict_zeros(raw):
    return [pa.array(np.zeros(len(raw), np.int32))]


def fit(frame, inputs, k):
    if tuple(inputs) not in _PLANS:  # on the warm-up call
        _PLANS[tuple(inputs)] = MixClust(k=1).fit(frame)._fitted.plan
    plan, table = _PLANS[tuple(inputs)], as_table(frame)
    rows, weighting = count_weighted_rows(table, None)
    table = table.collect_if_small(plan.fields, weighting, rows)
    if not draw_sample(table, plan.fields, rows, weighting, min_rows=0).is_complete:
        table.map_reduce(plan, weighting, _consume_batches, _consume_batches)
    outputs = OutputColumns(_predict_zeros, pa.schema({"prediction": pa.int32()}))
    return lambda rows: as_table(rows).with_columns(plan, outputs)
