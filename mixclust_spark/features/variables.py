"""The variables that a statistical model sees in encoded rows.

A number gives its ordinary values. A category gives its levels, and apart from them whether it is
missing, so that each can be relevant or not. Executors import this module.
"""

from typing import NamedTuple

import numpy as np

from mixclust_spark.features.encode import EncodedRows
from mixclust_spark.features.layout import FeatureLayout
from mixclust_spark.features.scaling import compute_fences
from mixclust_spark.jit import kernel

_MAX_OUTLIER_RATE = 0.02  # of the rows
_MAX_OUTLIER_CELLS = 20
_MIN_EXPECTED_RATE = 1e-6  # of the rows
_EXCESS = 3.0  # times the Poisson expectation
_MIN_ANTIMODE_Z_SCORE = 7.0


class Variable(NamedTuple):
    values: np.ndarray  # float32 for each row, NaN where unknown: a standard score, or a level
    column: int  # among the encoded columns
    source: int
    levels: np.ndarray | None = None  # a category's: the value for each of its column's codes
    likelihood_weight: float = np.nan
    angles: np.ndarray | None = None  # of a cycle's levels
    is_tag: bool = False  # its levels are absent and present
    rounding: float | None = None  # the variance of rounding, if values no longer show it

    @property
    def is_automatic(self) -> bool:
        return bool(np.isnan(self.likelihood_weight))

    @property
    def is_missingness(self) -> bool:
        return self.levels is not None and self.levels[-1] == 1


class Standardizer(NamedTuple):
    """Computes standard scores. Each field has one entry per selected number.

    A number that was never missing in the fit has no indicator. If it is missing in a row that has
    one of its proxy columns, the imputed value is used.
    """

    columns: np.ndarray
    indicator_indices: np.ndarray  # the category whose code must be ...
    observed_codes: np.ndarray  # ... this one, for the number to be known; -1 for no such need
    proxy_columns: np.ndarray  # (numbers, a few) those other columns, and then -1 ...
    absent_codes: np.ndarray  # ... and the code for missing of each that is a category
    centers: np.ndarray
    scales: np.ndarray
    lows: np.ndarray  # A score beyond these is a cellwise outlier, and treated as missing, ...
    highs: np.ndarray
    max_outlier_cells: np.ndarray  # ... unless its row has more of them than this.

    @classmethod
    def fit(cls, rows: EncodedRows, layout: FeatureLayout) -> "Standardizer":
        columns = np.flatnonzero(layout.likelihood_weights[: layout.number_count] != 0)
        indicator_indices = layout.indicator_indices[columns]
        observed_codes = np.append(layout.other_codes, -1)[indicator_indices]
        parameters = np.tile(
            np.array([[0], [1], [-np.inf], [np.inf], [0]], np.float32), len(columns)
        )
        lists = [
            [other for index, other in layout.proxy_columns if index == number]
            for number in columns.tolist()
        ]
        width = max(map(len, lists), default=0)
        padded = [proxies + [-1] * (width - len(proxies)) for proxies in lists]
        proxy_columns = np.array(padded, np.int64).reshape(len(columns), width)
        absent_codes = np.append(np.full(layout.number_count, -1), layout.missing_codes)
        absent_codes = np.where(proxy_columns < 0, -1, absent_codes[proxy_columns])
        standardizer = cls(
            columns, indicator_indices, observed_codes, proxy_columns, absent_codes, *parameters
        )
        for values, column_parameters in zip(
            standardizer.standardize_rows(rows), parameters[:4].T, strict=True
        ):
            if (known := ~np.isnan(values)).any():
                column_parameters[:] = _fit_standardization(values[known], rows.weights[known])
        if np.count_nonzero(layout.likelihood_weights) <= 2:  # too few to identify an outlier cell
            parameters[2:4] *= np.inf
        scores = standardizer.standardize_rows(rows).T
        outliers = ((scores < standardizer.lows) | (scores > standardizer.highs)).sum(axis=1)
        standardizer.max_outlier_cells[:] = _estimate_max_outlier_cells(outliers, rows.weights)
        return standardizer

    def select_columns(self, columns: list[int]) -> "Standardizer":
        return Standardizer(*(part[np.isin(self.columns, columns)] for part in self))

    def widen_fences(self, rows: EncodedRows) -> "Standardizer":
        """Widen the fences of each number for which too many of `rows` are outside."""
        lows, highs, unfenced = self.lows.copy(), self.highs.copy(), np.full_like(self.lows, np.inf)
        for index, values in enumerate(
            self._replace(lows=-unfenced, highs=unfenced).standardize_rows(rows)
        ):
            outside, known = (values < lows[index]) | (values > highs[index]), ~np.isnan(values)
            if rows.weights @ outside > _MAX_OUTLIER_RATE * rows.weights.sum():
                low, high = compute_fences(values[known], rows.weights[known])
                lows[index], highs[index] = min(lows[index], low), max(highs[index], high)
        return self._replace(lows=lows, highs=highs)

    def standardize_rows(self, rows: EncodedRows) -> np.ndarray:
        """(numbers, rows) float32, NaN where unknown."""
        scores = np.empty((len(self.columns), rows.row_count), np.float32)
        _standardize_numbers(rows.numbers, rows.codes, rows.missing, *self, scores)
        return scores


def build_variables(
    rows: EncodedRows, layout: FeatureLayout, standardizer: Standardizer
) -> list[Variable]:
    """Those that vary, numbers first."""
    weights, sources = layout.likelihood_weights, layout.sources
    scores = zip(standardizer.standardize_rows(rows), standardizer.columns, strict=True)
    variables = [Variable(values, c, sources[c], None, weights[c]) for values, c in scores]
    other_codes, missing_codes = layout.other_codes, layout.missing_codes
    for category in np.flatnonzero(weights[layout.number_count :]).tolist():
        column, codes = layout.number_count + category, layout.get_codes(category)
        indices, angles = rows.codes[:, category] - codes[0], layout.angles.get(column)
        is_missing = codes == missing_codes[category]
        is_unknown = is_missing | ((codes == other_codes[category]) & (angles is not None))
        levels, missingness = np.where(
            np.isin(codes, layout.redundant_levels),
            np.nan,
            [np.where(is_unknown, np.nan, codes - codes[0]), is_missing],
        ).astype(np.float32)
        variable = Variable(
            missingness[indices], column, sources[column], missingness, weights[column]
        )
        is_tag = column in layout.tags
        variables += [
            variable._replace(values=levels[indices], levels=levels, angles=angles, is_tag=is_tag),
            variable,
        ]
    return [v for v in variables if np.fmin.reduce(v.values) < np.fmax.reduce(v.values)]


def compute_rounding_intervals(values: np.ndarray) -> np.ndarray:
    """(2, rows): how far below and above each value lie those that were rounded to it.

    That is halfway to its neighbours, but not into a gap. A value that only one row has is exact.
    """
    distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    gaps = np.diff(distinct, prepend=np.nan, append=np.nan)
    sides = np.array([gaps[:-1], gaps[1:]])
    nearer = np.fmin(*sides)
    return (np.nan_to_num(np.where(sides < 3 * nearer, sides, nearer)) / 2 * (counts > 1))[
        :, inverse
    ]


def round_to_observed(exact: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Each value as the observed one that it would have been rounded to, if there is any."""
    distinct, firsts = np.unique(observed, return_index=True)
    below, above = compute_rounding_intervals(observed)[:, firsts]
    nearest = np.searchsorted(distinct[:-1] + np.diff(distinct) / 2, exact)
    offsets = exact - distinct[nearest]
    is_within = (offsets >= -below[nearest]) & (offsets <= above[nearest])
    return np.where(is_within, distinct[nearest], exact)


def _estimate_max_outlier_cells(outliers: np.ndarray, weights: np.ndarray) -> int:
    """Return the most outlying cells per row that independent cellwise errors explain.

    Their count per row is Poisson, with the rate estimated from the rows that have exactly one.
    """
    shares = np.bincount(outliers, weights / weights.sum(), _MAX_OUTLIER_CELLS + 1)
    rate, expected = shares[1] / (shares[0] or 1), shares[1]
    for count in range(2, _MAX_OUTLIER_CELLS + 1):
        expected *= rate / count
        if expected < _MIN_EXPECTED_RATE or shares[count] > _EXCESS * expected + 1.5 / len(
            outliers
        ):
            return count - 1
    return _MAX_OUTLIER_CELLS


def _fit_standardization(values: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    """Return the winsorised centre and scale, and the fences as standard scores."""
    low, high = compute_fences(values, weights)
    winsorised = values.clip(low, high).astype(np.float64)
    centre = np.average(winsorised, weights=weights)
    scale = np.sqrt(np.average((winsorised - centre) ** 2, weights=weights)) or 1.0
    return centre, scale, (low - centre) / scale, (high - centre) / scale


@kernel
def _standardize_numbers(
    numbers: np.ndarray,
    codes: np.ndarray,
    missing: np.ndarray,
    columns: np.ndarray,
    indicator_indices: np.ndarray,
    observed_codes: np.ndarray,
    proxy_columns: np.ndarray,
    absent_codes: np.ndarray,
    centres: np.ndarray,
    scales: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    max_outlier_cells: np.ndarray,
    scores: np.ndarray,
) -> None:
    width = numbers.shape[1]
    for i in range(len(numbers)):
        outliers = 0
        for j in range(len(columns)):
            score = (numbers[i, columns[j]] - centres[j]) / scales[j]
            if indicator_indices[j] >= 0 and codes[i, indicator_indices[j]] != observed_codes[j]:
                score = np.float32(np.nan)
            elif missing[i, columns[j]]:
                has_proxy = False
                for index, other in enumerate(proxy_columns[j]):
                    if other >= width:
                        has_proxy |= codes[i, other - width] != absent_codes[j, index]
                    elif other >= 0:
                        has_proxy |= not missing[i, other]
                score = score if has_proxy else np.float32(np.nan)
            outliers += score < lows[j] or score > highs[j]
            scores[j, i] = score
        for j in range(len(columns) if outliers else 0):
            if outliers <= max_outlier_cells[j] and (
                scores[j, i] < lows[j] or scores[j, i] > highs[j]
            ):
                scores[j, i] = np.nan


def is_multimodal(values: np.ndarray) -> bool:
    """Whether a window of the sorted values is much sparser than windows on both sides."""
    values, run = np.sort(values), 2 * int(np.sqrt(len(values)))
    if len(values) <= 2 * run:
        return False
    # Ties are spread evenly, or a run within one value would seem denser than one across two.
    below, above = compute_rounding_intervals(values)
    first, end = (np.searchsorted(values, values, side) for side in ("left", "right"))
    values = values - below + (below + above) * (np.arange(len(values)) - first) / (end - first)
    blur = below + above
    spans = np.log(values[run:] - values[:-run] + blur[run:] + blur[:-run] + 1e-12)
    sides = np.maximum(np.minimum.accumulate(spans), np.minimum.accumulate(spans[::-1])[::-1])
    return bool((spans - sides).max() * np.sqrt(run) > _MIN_ANTIMODE_Z_SCORE)
