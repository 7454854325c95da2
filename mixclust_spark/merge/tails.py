"""Estimating high quantiles without disclosing the value of a row."""

import math

import numpy as np

INNER_TAIL, START_TAIL = 0.1, 0.02  # a group of more than 2% of the rows is not extreme
_EXTRAPOLATION_RATIO = 8  # between the tail shares of the two quantiles that give a tail's slope


class UpperTail:
    """Quantiles of ascending `values`, none of which is the value of a single row."""

    def __init__(
        self, values: np.ndarray, weights: np.ndarray, copies: np.ndarray, group_rows: int
    ) -> None:
        self.values, self.copies, self.group_rows = values, copies, group_rows
        self.cumulative = np.cumsum(weights)
        # The highest index whose window holds none of the `group_rows - 1` most extreme rows.
        highest = (
            len(values) - 1 - np.searchsorted(copies[: -group_rows - 1 : -1].cumsum(), group_rows)
        )
        is_common = copies[max(int(highest), 0)] >= group_rows
        self.max_index = max(int(highest) - (0 if is_common else group_rows // 2), 0)

    def find_index(self, tail: float) -> int:
        """The index of the value that the share `tail` of the weight exceeds."""
        return int(np.searchsorted(self.cumulative, (1 - tail) * self.cumulative[-1] * (1 - 1e-12)))

    def _get_tail(self, index: int) -> float:
        """The share of the weight at `index` and above."""
        return float(1 - self.cumulative[index - 1] / self.cumulative[-1]) if index else 1.0

    def get_share_above(self, value: float) -> float:
        return self._get_tail(int(np.searchsorted(self.values, value, "right")))

    def extrapolate_bulk(self, tail: float) -> float:
        """The quantile on the exponential tail through two inner ones, which no outlier moves."""
        inner, start = self.estimate_quantile(INNER_TAIL), self.estimate_quantile(START_TAIL)
        return start + (start - inner) * math.log(START_TAIL / tail, INNER_TAIL / START_TAIL)

    def estimate_quantile(self, tail: float) -> float:
        """Where too few rows exceed it, it is extrapolated along an exponential tail."""
        if (index := self.find_index(tail)) <= self.max_index:
            return self._smooth_value(index)
        outer_tail = max(self._get_tail(self.max_index), tail)
        inner_tail = min(_EXTRAPOLATION_RATIO * outer_tail, (1 + outer_tail) / 2)
        outer = self._smooth_value(self.max_index)
        inner = self._smooth_value(min(self.find_index(inner_tail), self.max_index))
        if outer <= inner:
            return outer
        return outer + (outer - inner) * math.log(outer_tail / tail, inner_tail / outer_tail)

    def _smooth_value(self, index: int) -> float:
        if self.copies[index] >= self.group_rows:
            return float(self.values[index])
        start = max(index - self.group_rows // 2, 0)
        window = self.values[start : start + self.group_rows]
        return float(window[0] + (window - window[0]).sum() / len(window))  # exact for ties
