"""Statistical tests that tell integer identifiers from amounts."""

import numpy as np
import pyarrow as pa
from scipy.special import chdtrc

from mixclust_spark.features.raw import to_floats
from mixclust_spark.features.sample import RankedValues, Sample

_SPARK_IDS_PER_PARTITION = 2**33
_MIN_ADJACENT_PAIRS = 20
_BLOCK_GAP_RATIO = 100
_KOLMOGOROV_CRITICAL_VALUE = 1.95  # p = 0.001
_MAX_TESTED_ROWS, _MAX_TESTED_COLUMNS = 2000, 50
_BIN_COUNT = 5
_SIGNIFICANCE = 1e-4


def is_row_number(distinct: np.ndarray, sample: Sample) -> bool:
    """Whether unique integers fill their range as a counter does, perhaps with a few gaps."""
    row_count = len(distinct) if sample.is_complete else sample.table_rows
    # Spark's monotonically_increasing_id counts from zero in each partition, above its number.
    partition, offset = np.divmod(distinct, _SPARK_IDS_PER_PARTITION)
    is_spark_id = distinct[0] >= 0 and partition[-1] < len(distinct) and offset.max() < row_count
    return bool(is_spark_id or distinct[-1] <= distinct[0] + 1.5 * row_count)


def is_too_dense_for_chance(distinct: np.ndarray) -> bool:
    """Whether unique integers are so close that amounts would have repeated.

    Among random amounts, a gap below the smallest is at least half as likely as one just above it.
    """
    gaps = np.diff(distinct)
    return bool(np.sum(gaps < 2 * gaps.min()) >= _MIN_ADJACENT_PAIRS)


def is_uniform_in_blocks(distinct: np.ndarray) -> bool:
    """Whether sorted values are uniform within each issued range. Amounts have tails instead."""
    gaps = np.diff(distinct)
    blocks = np.split(distinct, np.flatnonzero(gaps > _BLOCK_GAP_RATIO * np.median(gaps)) + 1)
    interiors = [(block[1:-1] - block[0]) / np.ptp(block) for block in blocks if len(block) > 2]
    positions = np.sort(np.concatenate([[0.5], *interiors]))
    deviation = np.abs(positions - (np.arange(len(positions)) + 0.5) / len(positions)).max()
    return bool(deviation < max(_KOLMOGOROV_CRITICAL_VALUE / np.sqrt(len(positions)), 0.03))


def has_two_tails(distinct: np.ndarray) -> bool:
    """Whether the logarithms of sorted values thin out at both ends, as those of amounts do."""
    if len(distinct) < 100 or distinct[0] < 0:
        return False
    spans = np.diff(np.log1p(np.quantile(distinct, np.linspace(0.002, 0.998, 15))))
    return bool(min(spans[0], spans[-1]) > 2 * np.quantile(spans, 0.25))


def is_dependent_on_other_columns(name: str, values: RankedValues, sample: Sample) -> bool:
    """A chi-squared test of the column `name` against the others, with Bonferroni's correction."""
    count = len(values.distinct)
    # One row for each value, since the rows of one customer share its other attributes too.
    ranks, rows = np.unique(values.ranks, return_index=True)
    is_tested = (ranks < count) & (ranks % (count // _MAX_TESTED_ROWS + 1) == 0)
    bins, rows = ranks[is_tested] * _BIN_COUNT // count, rows[is_tested]
    others = [other for other in sorted(sample.values) if other != name][:_MAX_TESTED_COLUMNS]
    p_values = (_test_independence(bins, sample.values[other].take(rows)) for other in others)
    return any(p_value * len(others) < _SIGNIFICANCE for p_value in p_values)


def _test_independence(bins: np.ndarray, other: pa.Array) -> float:
    if pa.types.is_nested(other.type):
        return 1.0
    is_text = pa.types.is_large_string(other.type)
    ranked = (
        RankedValues.from_texts(other) if is_text else RankedValues.from_floats(to_floats(other))
    )
    other_bins = ranked.ranks * 2 * _BIN_COUNT // max(len(ranked.distinct), 1)
    observed = np.zeros((_BIN_COUNT, 2 * _BIN_COUNT + 1))
    np.add.at(observed, (bins, other_bins), 1)
    observed = observed[observed.any(axis=1)][:, observed.any(axis=0)]
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / len(bins)
    freedom = (observed.shape[0] - 1) * (observed.shape[1] - 1)
    return float(chdtrc(freedom, ((observed - expected) ** 2 / expected).sum())) if freedom else 1.0
