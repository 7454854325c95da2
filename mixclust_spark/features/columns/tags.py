"""Sets of tags: arrays of strings, or text such as "drama|comedy". Each common tag is a column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow.compute as pc

from mixclust_spark.features.columns.base import (
    Column,
    ColumnCandidate,
    ColumnFitContext,
    RequestsByField,
)
from mixclust_spark.features.columns.category import MISSING, OTHER, Category
from mixclust_spark.features.disclosure import MIN_DISTINCT_VALUES, MIN_GROUP_ROWS
from mixclust_spark.features.fields import ColumnRequest
from mixclust_spark.features.personal_values import find_personal_values, is_personal_column
from mixclust_spark.features.raw import FieldValues, SqlField
from mixclust_spark.features.reasons import Exclusion
from mixclust_spark.features.roles import GROUP, TAGS
from mixclust_spark.features.sample import RankedValues, Sample
from mixclust_spark.features.sql_text import format_text_literal, quote_path
from mixclust_spark.features.tag_sets import TAG_PADDING, TAG_SEPARATOR, TagSets
from mixclust_spark.limits import MAX_LEVELS

_SEPARATORS = "|;,"
_NAMED_SEPARATORS = "/+ "  # only for tagCols, since ordinary values contain them
_MIN_SEPARATED_RATE = 0.1  # of the rows
_MIN_RECURRING_RATE = 0.6  # of all occurrences, by recurring tags
_MIN_UNORDERED_RATE = 0.25  # of all occurrences, by tags that are only sometimes last
_MAX_MEAN_WORDS = 2.5  # in the average tag
_MIN_TAG_COUNT = 3
_NUMERAL = r"^[-+$€£ ]*[\d.,]+ ?[%€]?$"


@dataclass(frozen=True, kw_only=True)
class Tag(Category):
    """Its raw cell is 1 if the set contains any of `spellings`, and otherwise 0.

    The last column of a set is 1, which is encoded as "other", if the set has any unlisted tag.
    """

    role = "tags"
    saved_as: ClassVar = {"separator": "separator", "spellings": "spellings", "levels": "levels"}

    separator: str
    spellings: tuple[str, ...]  # of one tag, the commonest first; or of all the listed tags
    levels: tuple[Any, ...] = (0.0, 1.0)

    @property
    def is_rest(self) -> bool:
        return len(self.levels) == 1

    @property
    def name(self) -> str:
        return f"{self.field.name}: {OTHER if self.is_rest else self.spellings[0]}"

    @property
    def display_name(self) -> str:
        return self.field.name

    @property
    def missingness_group(self) -> object:
        return self.field

    @property
    def level_names(self) -> list[Any]:
        return [False, *[True] * (not self.is_rest), OTHER, MISSING]

    @property
    def describable_levels(self) -> np.ndarray:
        return np.array([False, *[True] * (not self.is_rest), False, self.is_rest])

    def describe_value(self, value: str, how: str = "=") -> str:
        if value == MISSING:
            return (
                f"{self.display_name} missing"
                if how == "="
                else f"{self.display_name} {how} missing"
            )
        if self.is_rest:
            return f"{self.display_name} has a rare or new tag"
        how = "not" if value == "False" else "mostly" if how == "=" else how
        return f"{self.display_name} {how} tagged {self.spellings[0]}"

    @property
    def sql_operand(self) -> str | None:
        name = quote_path(self.field.path, always_quoted=False)
        return None if self.is_rest else self._build_contains_sql(self._build_split_sql(name))

    def format_level_condition(self, operand: str, positions: Sequence[int], negated: bool) -> str:
        if len(positions) > 1:
            return "false" if negated else f"{operand} IS NOT NULL"
        return "NOT " * (bool(positions[0]) == negated) + operand

    @classmethod
    def detect_candidates(
        cls, request: ColumnRequest, sample: Sample, unclaimed: RequestsByField
    ) -> list[ColumnCandidate]:
        field, is_named = request.field, request.role.option == TAGS
        if request.is_covariate:
            return []
        texts, reason = sample.values[field.name], "in tagCols"
        if field.kind == "tags" and not request.categorical:
            separator = TAG_SEPARATOR
            reason = reason if is_named else "an array of strings"
        elif field.kind == "text" and (is_named or request.is_kind_inferred):
            separator, share = _detect_separator(texts, _SEPARATORS + _NAMED_SEPARATORS * is_named)
            reason = reason if is_named else f"text separated by {separator!r}"
            if not (is_named or (share >= _MIN_SEPARATED_RATE and _are_tags(texts, separator))):
                return []
        else:
            return []
        sets = TagSets.from_texts(texts, separator)
        tags, rows = build_vocabulary(sets, sample, request.named)
        reason += f": a set of {len(rows):,} tags"
        reason += f", of which the commonest {len(tags)} are kept" * (len(tags) < len(rows))
        if request.role.option not in (TAGS, GROUP):
            override_option = "categoricalCols" if field.kind == "tags" else "plainCols"
            reason += f" (list it in {override_option} to compare whole values)"
        listed = tuple(spelling for spellings in tags for spelling in spellings)
        rest = cls(field=field, separator=separator, spellings=listed, reason=reason, levels=(0.0,))
        columns = [replace(rest, spellings=item, levels=cls.levels) for item in tags]
        candidates = [
            ColumnCandidate(c, RankedValues.from_floats(c._compute_flags(sets)))
            for c in (*columns, rest)
        ]
        varied = [c for c in candidates[:-1] if len(c.values.distinct) > 1]
        exclusion_reason = None if varied else Exclusion.CONSTANT_TAGS
        if not request.named and is_personal_column(field.name, sorted(sets.words)):
            exclusion_reason = Exclusion.PERSONAL
        if exclusion_reason:
            return [ColumnCandidate(Category(field=field), candidates[-1].values, exclusion_reason)]
        # Two sets differ in about twice their size, and should weigh as one or two categories.
        weight = min(len(texts) / len(sets.row_indices), 1) ** 0.5
        return [
            c._replace(column=replace(c.column, weight=weight)) for c in (*varied, candidates[-1])
        ]

    def fit(self, fitting: ColumnFitContext) -> Self:
        if not self.is_rest:
            return self
        other = float(fitting.frequencies @ fitting.candidate.values.distinct)
        return replace(self, unlisted_rate=other, likelihood_weight=0.0)

    def to_raw(self, values: FieldValues) -> np.ndarray:
        return self._compute_flags(values.get_tag_sets(self.field.name, self.separator))

    def _compute_flags(self, sets: TagSets) -> np.ndarray:
        return sets.flag_rows(self.spellings, others=self.is_rest)

    def to_sql(self, fields: Mapping[str, SqlField]) -> str:
        sql_field = fields[self.field.name]
        # The casts drop a collation. In a sum, unlike a branch, Spark splits the text only once.
        plain = (
            f"CAST({sql_field.sql} AS ARRAY<STRING>)"
            if self.separator == TAG_SEPARATOR
            else sql_field.text
        )
        condition = self._build_contains_sql(self._build_split_sql(plain))
        return f"coalesce(DOUBLE({condition}), 0D) + if({sql_field.sql} IS NULL, NULL, 0D)"

    def _build_split_sql(self, value: str) -> str:
        if self.separator == TAG_SEPARATOR:
            return value
        padding = "[" + "".join("\\" * (item in "[]") + item for item in TAG_PADDING) + "]*"
        delimiter = format_text_literal(f"{padding}[{self.separator}]{padding}")
        return f"split(btrim({value}, {format_text_literal(TAG_PADDING)}), {delimiter})"

    def _build_contains_sql(self, tags: str) -> str:
        listed = ", ".join(map(format_text_literal, self.spellings))
        if self.is_rest:
            return f"exists({tags}, tag -> tag NOT IN ('', {listed}))"
        if len(self.spellings) == 1:
            return f"array_contains({tags}, {listed})"
        return f"arrays_overlap({tags}, array({listed}))"

    def translate_cells(self, encoded: np.ndarray, target: Column) -> np.ndarray:
        return np.array([0, 1, *[1] * (not self.is_rest), np.nan])[encoded]


def _detect_separator(texts: Any, allowed: str) -> tuple[str, float]:
    """Return the first frequent separator in `allowed`, or else the commonest, and its rate."""
    distinct, counts = pc.value_counts(texts.drop_null()).flatten()
    matches = (counts.filter(pc.match_substring(distinct, s)).to_numpy() for s in allowed)
    shares = np.array([item.sum() for item in matches]) / max(counts.to_numpy().sum(), 1)
    best = int(np.argmax(np.minimum(shares, _MIN_SEPARATED_RATE)))
    return allowed[best], float(shares[best])


def _are_tags(texts: Any, separator: str) -> bool:
    """Whether `texts` split into short, recurring words in no fixed order, unlike "Leeds, UK"."""
    texts = texts.drop_null()
    sets = TagSets.from_texts(texts, separator)
    sizes, counts_by_word = (
        np.bincount(sets.row_indices, minlength=len(texts)),
        np.bincount(sets.codes),
    )
    if (
        np.mean(sizes > 1) < _MIN_SEPARATED_RATE
        or np.sum(counts_by_word >= MIN_GROUP_ROWS) < _MIN_TAG_COUNT
    ):
        return False
    last_counts = np.bincount(
        sets.codes[np.cumsum(sizes)[sizes > 0] - 1], minlength=len(counts_by_word)
    )
    is_unordered = np.minimum(last_counts, counts_by_word - last_counts) > counts_by_word / 20
    words = np.array([len(word.split()) for word in sets.words])
    return bool(
        counts_by_word[counts_by_word >= MIN_GROUP_ROWS].sum()
        >= _MIN_RECURRING_RATE * counts_by_word.sum()
        and counts_by_word[is_unordered].sum() >= _MIN_UNORDERED_RATE * counts_by_word.sum()
        and words @ counts_by_word <= _MAX_MEAN_WORDS * counts_by_word.sum()
        and pc.mean(pc.match_substring_regex(texts, _NUMERAL).cast("int8")).as_py() < 0.5
    )


def build_vocabulary(
    sets: TagSets, sample: Sample, is_named: bool = False
) -> tuple[list[tuple[str, ...]], np.ndarray]:
    """The spellings of each tag that may be stored, and the row count of every tag."""
    tags, tag_of_word = np.unique(
        np.array([word.strip().casefold() for word in sets.words], object), return_inverse=True
    )
    # A row counts once, even if it repeats a tag.
    rows, codes = np.divmod(
        np.unique(sets.row_indices * len(tags) + tag_of_word[sets.codes]), len(tags) or 1
    )
    row_counts = np.bincount(codes, sample.copies[rows], len(tags))
    support = np.bincount(codes, sample.support[rows], len(tags))
    if len(tags) >= MIN_DISTINCT_VALUES and not sample.weights_are_counts:  # even in a small table
        support = row_counts
    order = np.argsort(-row_counts, kind="stable")
    listed = order[support[order] >= MIN_GROUP_ROWS][:MAX_LEVELS]
    spellings: dict[int, list[str]] = {tag: [] for tag in listed.tolist()}
    word_counts = np.bincount(sets.codes, sample.copies[sets.row_indices], len(sets.words))
    for _, word, tag in sorted(zip(-word_counts, sets.words, tag_of_word.tolist(), strict=True)):
        if tag in spellings:
            spellings[tag].append(word)
    vocabulary = list(map(tuple, spellings.values()))
    if not is_named:
        is_personal = find_personal_values([words[0] for words in vocabulary])
        vocabulary = list(compress(vocabulary, ~is_personal))
    return vocabulary, row_counts
