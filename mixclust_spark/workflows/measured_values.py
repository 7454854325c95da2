"""The fitted values of each number, without its point masses at 0 and at codes such as 999."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mixclust_spark.features.columns.base import NumericColumn
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.workflows.comparison import resample_indices


class MeasuredValues(NamedTuple):
    columns: Sequence[NumericColumn]
    unitless: list[np.ndarray]  # those point masses, which are the same in any unit
    sums: np.ndarray  # (3, summaries, numbers) weighted sums of 1, the encoded value and its square

    @classmethod
    def from_model(cls, fitted: FittedModel) -> Self:
        plan, summaries = fitted.plan, fitted.summaries
        means = summaries.means
        sums = np.array([np.ones(means.shape), means, means**2 + summaries.variances], np.float64)
        sums *= summaries.weights[:, None]
        unitless = []
        for index, column in enumerate(plan.numbers):
            values = np.array(column.point_masses)
            if len(values) and (gate := plan.layout.indicator_indices[index]) >= 0:
                raw = np.repeat(values[:, None], len(plan.columns), axis=1)
                encoded = plan.encoder.encode_rows(raw).numbers[:, index].astype(np.float64)
                first_code = plan.code_offsets[gate]
                shares = summaries.level_frequencies[:, first_code : first_code + len(values)]
                weights = summaries.weights[:, None] * shares
                terms = np.array([weights * encoded**power for power in range(3)])
                mean, variance = _to_moments((sums[..., index] - terms.sum(axis=2)).sum(axis=1))
                # A frequent value among the others, such as 40 hours a week, has a unit.
                is_unitless = (values == 0) | ((encoded - mean) ** 2 > 4 * variance)
                sums[..., index] -= terms @ is_unitless
                values = values[is_unitless]
            unitless.append(values)
        sums *= sums[0] > 1e-4 * summaries.weights[:, None]  # the rest is rounding error
        return cls(plan.numbers, unitless, sums)

    def restore_codes(self, raw: np.ndarray) -> np.ndarray:
        """A code such as 99999 that `raw` lacks may have been converted with the other values.
        It is then their extreme."""
        raw = raw.copy()
        for index, codes in enumerate(self.unitless):
            values = raw[:, index]
            for code in np.setdiff1d(codes, [0, *values[np.isin(values, codes)]]):
                if len(known := values[np.isfinite(values) & ~np.isin(values, codes)]):
                    is_high = code > np.median(self.draw_values(index))
                    values[values == (known.max() if is_high else known.min())] = code
        return raw

    def compute_moments(self, membership: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(clusters, numbers) means and deviations; the table's for a cluster with no values."""
        sums, total = membership.T @ self.sums, self.sums.sum(axis=1, keepdims=True)
        means, variances = _to_moments(np.where(sums[0] > 1e-4 * total[0], sums, total))
        _, total_variances = _to_moments(total)
        return means, np.sqrt(np.maximum(variances, total_variances / 2500).clip(min=1e-12))

    def draw_values(self, index: int, factors: np.ndarray | float = 1.0) -> np.ndarray:
        """Values in the fitted unit, from the summaries with their weights times `factors`."""
        sums = self.sums[..., index]
        means, variances = _to_moments(sums[:, resample_indices(sums[0] * factors)])
        encoded = np.random.default_rng(0).normal(means, np.sqrt(variances))
        return self.columns[index].unscale_mean(encoded)


def _to_moments(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means and variances, from the weighted sums of 1, the values and their squares."""
    counts, totals, squares = sums
    means, mean_squares = (terms / np.maximum(counts, 1e-300) for terms in (totals, squares))
    return means, (mean_squares - means**2).clip(min=0)
