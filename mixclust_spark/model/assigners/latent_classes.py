"""Labels a row by its most probable latent class, ignoring its missing cells."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.features.encode import EncodedRows, Recoding
from mixclust_spark.features.layout import FeatureLayout
from mixclust_spark.features.variables import Standardizer
from mixclust_spark.merge.interface import ClusteringInput
from mixclust_spark.mixture import moment_shift
from mixclust_spark.mixture.components import MixtureComponents, ScoredRows
from mixclust_spark.model.assigners.base import AssignedRows, ScoringAssigner, normalize_log_scores
from mixclust_spark.selection.adjustment import Adjustment
from mixclust_spark.summarize.summaries import Summaries


@dataclass(frozen=True, eq=False)
class LatentClassAssigner(ScoringAssigner):
    """Has the fields of `MixtureComponents`, over all level codes, and those of `Standardizer`."""

    saved_as: ClassVar[Mapping[str, str]] = {
        "log_shares": "log_mixing_weights",
        "means": "means",
        "precisions": "inverse_scales",
        "log_norms": "log_norms",
        "level_scores": "level_scores",
        "loadings": "loadings",
        "uniquenesses": "uniquenesses",
        "emphases": "likelihood_weights",
        "numbers": "columns",
        "gates": "indicator_indices",
        "open_codes": "observed_codes",
        "stand_ins": "proxy_columns",
        "absent_codes": "absent_codes",
        "centres": "centers",
        "scales": "scales",
        "lows": "lows",
        "highs": "highs",
        "most_slips": "max_outlier_cells",
        "anchors": "reference_statistics",
        "covariate_effects": "effects",
    }
    imputes = False

    log_mixing_weights: np.ndarray
    means: np.ndarray
    inverse_scales: np.ndarray
    log_norms: np.ndarray
    level_scores: np.ndarray
    loadings: np.ndarray
    uniquenesses: np.ndarray
    likelihood_weights: np.ndarray
    columns: np.ndarray
    indicator_indices: np.ndarray
    observed_codes: np.ndarray
    proxy_columns: np.ndarray
    absent_codes: np.ndarray
    centers: np.ndarray
    scales: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    max_outlier_cells: np.ndarray
    reference_statistics: np.ndarray | None = None  # see `mixture.moment_shift`
    effects: Mapping[str, np.ndarray] | None = None  # the fields of `Adjustment`

    @property
    def components(self) -> MixtureComponents:
        return MixtureComponents(*(getattr(self, name) for name in MixtureComponents._fields))

    @property
    def standardizer(self) -> Standardizer:
        return Standardizer(*(getattr(self, name) for name in Standardizer._fields))

    @property
    def adjustment(self) -> Adjustment | None:
        return Adjustment(**self.effects) if self.effects else None

    def score_rows(self, rows: EncodedRows) -> ScoredRows:
        return self.components.score_rows(rows, self.standardizer, self.adjustment)

    def compute_scores(self, rows: EncodedRows) -> np.ndarray:
        return self.score_rows(rows).scores

    def get_input_columns(self, layout: FeatureLayout) -> np.ndarray:
        if (self.proxy_columns >= 0).any():  # a number may then be imputed, from every column
            return super().get_input_columns(layout)
        width, scored = len(layout.indicator_indices), np.flatnonzero(self.level_scores.any(axis=0))
        categories = np.append(
            np.searchsorted(layout.offsets, scored, "right") - 1, self.indicator_indices
        )
        columns = np.append(self.columns, width + categories[categories >= 0])
        if adjustment := self.adjustment:
            return np.concatenate([columns, adjustment.ramp_columns, width + adjustment.categories])
        return columns

    def take_components(self, indices: np.ndarray) -> Self:
        reference = self.reference_statistics
        return replace(
            self,
            clusters=self.clusters[indices],
            reference_statistics=None if reference is None else reference[indices],
            effects=self._take_effects(indices),
            **self.components.take_components(indices)._asdict(),
        )

    def _take_effects(self, components: np.ndarray) -> dict[str, np.ndarray] | None:
        numbers = np.arange(len(self.columns))
        outputs = np.append(numbers, len(numbers) + np.arange(len(self.clusters))[components])
        return self.adjustment and self.adjustment.take_outputs(outputs)._asdict()

    def apply_recoding(self, recoding: Recoding) -> Self:
        if adjustment := self.adjustment:
            categories = recoding.move_categories(adjustment.categories)
            adjustment = adjustment._replace(
                categories=categories[categories >= 0],
                level_effects=recoding.expand_levels(adjustment.level_effects),
            )
        return replace(
            self,
            effects=adjustment and adjustment._asdict(),
            level_scores=recoding.expand_levels(self.level_scores),
            indicator_indices=recoding.move_categories(self.indicator_indices),
            proxy_columns=recoding.move_columns(self.proxy_columns),
            observed_codes=recoding.map_codes(self.observed_codes),
            absent_codes=recoding.map_codes(self.absent_codes),
            reference_statistics=moment_shift.recode_reference(self.reference_statistics, recoding),
        )

    def set_reference_statistics(self, members: AssignedRows) -> Self:
        return replace(
            self,
            reference_statistics=self._compute_moments(members).to_array(self.reference_statistics),
        )

    def apply_moment_shift(self, members: AssignedRows, step: float) -> Self:
        if self.reference_statistics is None:
            return self.set_reference_statistics(members)
        widened = replace(self, **self.standardizer.widen_fences(members.rows)._asdict())
        widened = widened._shift_effects(members.rows, step)
        shifts, reference = moment_shift.compute_shifts(
            widened._compute_moments(members),
            self.reference_statistics,
            step,
            self.level_scores,
            members.offsets,
        )
        return replace(
            widened,
            log_mixing_weights=self.log_mixing_weights + shifts.log_mixing_weights[:, 0],
            means=self.means + shifts.means,
            inverse_scales=self.inverse_scales * np.exp(-shifts.log_scales),
            log_norms=self.log_norms - self.likelihood_weights * shifts.log_scales,
            level_scores=self.level_scores + shifts.level_scores,
            reference_statistics=reference,
        )

    def _compute_moments(self, members: AssignedRows) -> moment_shift.ComponentMoments:
        def assign_chunk(rows: EncodedRows) -> moment_shift.AssignedChunk:
            numbers, scores, latent_scales = self.score_rows(rows)
            responsibilities = np.exp(np.maximum(normalize_log_scores(scores), -40))
            return moment_shift.AssignedChunk(rows, numbers, responsibilities, latent_scales)

        parts = map(assign_chunk, moment_shift.iter_chunks(members.rows, len(self.clusters)))
        variances = self.likelihood_weights / self.inverse_scales**2
        return moment_shift.compute_moments(parts, self.means, variances, members.offsets[-1])

    def update_clusters(
        self, problem: ClusteringInput, previous_summaries: Summaries, new_ids: np.ndarray
    ) -> Self | None:
        """Add a component for each new cluster, if the model's variables separate its rows."""
        from mixclust_spark.mixture.new_components import describe_new_groups

        current = self._adjust_new_levels(problem)
        if new_ids.max() < 0:
            return current
        rows, summary_ids = problem.weighted_sample
        groups, added = new_ids[summary_ids], np.unique(new_ids[new_ids >= 0])
        numbers, offsets = current.score_rows(rows).numbers, problem.layout.offsets
        components = describe_new_groups(self.components, numbers, rows, groups, offsets)
        templates = np.full(len(added), self.log_mixing_weights.argmax())
        extended = replace(
            self,
            clusters=np.append(self.clusters, added).astype(np.int32),
            reference_statistics=None,
            effects=current._take_effects(np.append(np.arange(len(self.clusters)), templates)),
            **self.components.append_components(components)._asdict(),
        )
        agrees = (extended.label_rows(rows) == groups)[groups >= 0]
        return extended if np.average(agrees, weights=rows.weights[groups >= 0]) > 0.8 else None

    def _shift_effects(self, rows: EncodedRows, step: float) -> Self:
        """Add the fraction `step` of the effects that the covariates still have on the numbers."""
        from mixclust_spark.selection.covariates import fit_effects

        if not (adjustment := self.adjustment) or rows.row_count == 0:
            return self
        remaining = fit_effects(adjustment, rows, self.score_rows(rows).numbers)
        padding = (0, len(self.clusters)), (0, 0)
        shifted = adjustment._replace(
            level_effects=adjustment.level_effects
            + step * np.pad(remaining.level_effects, padding),
            ramp_effects=adjustment.ramp_effects + step * np.pad(remaining.ramp_effects, padding),
        )
        return replace(self, effects=shifted._asdict())

    def _adjust_new_levels(self, problem: ClusteringInput) -> Self:
        """Give each new level of a covariate its rows' offset from those of the known levels."""
        if not (adjustment := self.adjustment):
            return self
        rows, effects = problem.weighted_sample[0], adjustment.level_effects.copy()
        numbers = np.ma.masked_invalid(self.score_rows(rows).numbers)
        for category in adjustment.categories:
            codes, other = rows.codes[:, category], problem.layout.other_codes[category]
            # A new level was recoded from "other", and still has its effects.
            is_new = (effects[:, :other] == effects[:, [other]]).all(axis=0)
            new_levels = np.flatnonzero(
                is_new & (np.bincount(codes, minlength=other)[:other] >= MIN_GROUP_ROWS)
            )
            is_known = ~np.isin(codes, new_levels)
            for level in new_levels if is_known.any() else ():
                actual, expected = (
                    np.ma.average(numbers[:, mask], 1, rows.weights[mask])
                    for mask in (codes == level, is_known)
                )
                effects[: len(numbers), level] += np.ma.filled(actual - expected, 0)
        return replace(self, effects=adjustment._replace(level_effects=effects)._asdict())
