"""The reasons to exclude a column by default: keys, personal values and free text."""

import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixclust_spark.errors import MixClustError, MixClustWarning
from mixclust_spark.features import column_names
from mixclust_spark.features.columns.base import ColumnCandidate
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.disclosure import MIN_DISTINCT_VALUES
from mixclust_spark.features.fields import ColumnRequest
from mixclust_spark.features.personal_values import (
    has_check_digit,
    is_personal_column,
    match_texts,
)
from mixclust_spark.features.raw import are_integers
from mixclust_spark.features.reasons import Exclusion, NoteKind
from mixclust_spark.features.sample import RankedValues, Sample, find_truncated_texts
from mixclust_spark.features.tag_sets import has_recurring_words
from mixclust_spark.limits import MAX_LEVELS
from mixclust_spark.selection import integer_keys

KEY_EXCLUSIONS = (Exclusion.KEY, Exclusion.INTEGER_KEY, Exclusion.MANY_LEVELS, Exclusion.ROW_NUMBER)

_MIN_CATEGORY_ROWS = 10  # a value that fewer rows share identifies an entity, not a category
_MIN_LEVEL_COVERAGE = 0.2  # of the rows, by the levels that a category can keep
_MIN_KEY_DIGITS, _MIN_PERSONAL_DIGITS, _MIN_CARD_DIGITS = 6, 9, 13
_MIN_UNIFORMITY_ROWS = 200  # with fewer, the test cannot tell a normal from a uniform distribution
# A leading zero marks a code instead.
_NUMBER_TEXT = r"^\s*[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*$"
_ENTITY_NAME = re.compile(r"(^| )(id|uuid|guid)$| (key|no|nr|num|number)$")
_DATE_TEXT = (
    r"^((19|20)\d\d[-/](0[1-9]|1[0-2])([-/]\d\d)?|\d\d?[-/.]\d\d?[-/.](19|20)\d\d)([ T]\d\d?:.*)?$"
)


def screen_candidate(
    candidate: ColumnCandidate, request: ColumnRequest, sample: Sample
) -> ColumnCandidate:
    """Return `candidate` with its exclusion reason, if it has one, and with hints at options."""
    column, values, hint = candidate.column, candidate.values, None
    if candidate.exclusion_reason or not values.varies:
        return candidate
    if type(column) is Number and not request.named and are_integers(values.distinct):
        repeats, digits = _RepeatCounts(values, sample), _Digits(values.distinct, column.origin)
        exclusion = _check_integers(column.name, values, sample, repeats, digits)
        is_key_like = column_names.has_key_hint(column.name) or digits.width >= _MIN_KEY_DIGITS
        if not exclusion and repeats.is_unique and repeats.has_many and is_key_like:
            hint = NoteKind.KEY_HINT
    elif type(column) is Category:
        exclusion = check_category(request, values, sample)
        is_code = not (column.as_text or request.declared)
        if exclusion and is_code and integer_keys.has_two_tails(values.distinct):  # an amount
            (number,) = Number.detect_candidates(request, sample, {})
            return screen_candidate(number, request, sample)
        if exclusion == Exclusion.POINT_IN_TIME:
            hint = NoteKind.DATE_HINT
        elif exclusion in (Exclusion.KEY, Exclusion.FREE_TEXT) and column.as_text:
            hint = NoteKind.TAG_HINT if has_recurring_words(values.distinct) else None
    else:
        return candidate
    column = column.with_note(hint) if hint else column
    return candidate._replace(column=column, exclusion_reason=exclusion)


def add_entity_hints(candidates: list[ColumnCandidate], sample: Sample) -> list[ColumnCandidate]:
    """Suggest `entityCol` for the keys that repeat: those of people, or else any."""
    keys, personal_keys = [], []
    for index, candidate in enumerate(candidates):
        name, distinct = candidate.column.name, candidate.values.distinct
        is_person = column_names.has_person_hint(name) or (
            column_names.has_personal_attribute_hint(name)
        )
        is_key = is_person or bool(_ENTITY_NAME.search(" ".join(column_names.split_name(name))))
        is_key &= not column_names.has_place_or_brand_hint(name)
        is_key |= candidate.exclusion_reason in (*KEY_EXCLUSIONS, Exclusion.PERSONAL)
        is_count = name.lower().endswith("s") and type(candidate.column) is Number  # "customers"
        is_possible = is_key and not is_count and len(distinct) >= MIN_DISTINCT_VALUES
        is_possible = is_possible and (distinct.dtype == object or are_integers(distinct))
        if is_possible and _RepeatCounts(candidate.values, sample).table_counts.mean() >= 2:
            keys.append(index)
            personal_keys += [index] if is_person else []
    return [
        c._replace(column=c.column.with_note(NoteKind.ENTITY_HINT, c.column.name))
        if index in (personal_keys or keys)
        else c
        for index, c in enumerate(candidates)
    ]


def _check_integers(
    name: str, values: RankedValues, sample: Sample, repeats: "_RepeatCounts", digits: "_Digits"
) -> Exclusion | None:
    distinct = values.distinct
    if repeats.is_unique and repeats.has_many and integer_keys.is_row_number(distinct, sample):
        return Exclusion.ROW_NUMBER
    if _is_personal_number(name, digits, repeats):
        return Exclusion.PERSONAL
    is_hinted = column_names.has_key_hint(name) or column_names.has_person_hint(name)
    is_hinted |= column_names.has_personal_attribute_hint(name)
    is_serial = digits.width >= _MIN_KEY_DIGITS and not digits.is_round
    if repeats.is_unique and integer_keys.is_too_dense_for_chance(distinct):
        return (
            Exclusion.INTEGER_KEY if is_hinted or not (digits.is_round or digits.is_epoch) else None
        )
    is_identifying = repeats.is_unique or (is_serial and repeats.has_many and repeats.is_rare)
    if is_identifying and is_hinted and is_serial and len(distinct) >= _MIN_UNIFORMITY_ROWS:
        return None if digits.has_two_tails else Exclusion.INTEGER_KEY
    if (
        is_identifying
        and (is_hinted or (is_serial and len(distinct) >= _MIN_UNIFORMITY_ROWS))
        and integer_keys.is_uniform_in_blocks(distinct)
        and not integer_keys.is_dependent_on_other_columns(name, values, sample)
    ):
        return Exclusion.INTEGER_KEY
    return None


def check_category(
    request: ColumnRequest, values: RankedValues, sample: Sample, warn: bool = True
) -> Exclusion | None:
    """The exclusion reason of a categorical column, or None."""
    if request.categorical or request.field.kind in ("time", "boolean"):
        return None
    name, is_text, distinct = request.field.name, request.field.kind == "text", values.distinct
    repeats = _RepeatCounts(values, sample)
    counts = repeats.counts
    if is_text and _is_free_text(distinct, repeats):
        if request.named:
            raise MixClustError(
                f"Column {name!r} is free text, which cannot be clustered. Leave it out, list it "
                "in tagCols to use its words, or in categoricalCols to use each text as a level."
            )
        return Exclusion.FREE_TEXT
    if is_text and not request.named and is_personal_column(name, distinct.tolist()):
        return Exclusion.PERSONAL
    is_hinted = column_names.has_key_hint(name)
    if is_text and repeats.has_many and not is_hinted and _match_majority(distinct, _NUMBER_TEXT):
        if warn and not request.declared:
            warnings.warn(
                f"Column {name!r} holds numbers as text, so it is not used as a number. "
                "Cast it to a number, or list it in categoricalCols if these are codes.",
                MixClustWarning,
                stacklevel=2,
            )
        if repeats.is_nearly_unique and not request.named:
            return Exclusion.NUMBERS_AS_TEXT
    if request.named:
        return None
    if is_text and len(distinct) > 1 and _match_majority(distinct, _DATE_TEXT):
        return Exclusion.POINT_IN_TIME
    if request.field.kind == "number" and _is_personal_code(name, distinct, repeats):
        return Exclusion.PERSONAL
    # Half as many values suffice when each one is in a single row.
    is_unweighted = np.array_equal(sample.weights, sample.copies)
    if (
        (repeats.has_many and repeats.is_rare)
        or repeats.is_nearly_unique
        or (repeats.is_unique and is_hinted)
        or (repeats.has_several and counts.max() == 1 and is_unweighted)
    ):
        return Exclusion.KEY
    if np.sort(counts)[-MAX_LEVELS:].sum() < _MIN_LEVEL_COVERAGE * counts.sum():
        return Exclusion.MANY_LEVELS
    return None


class _RepeatCounts:
    """How often the values of a column repeat in the sample."""

    def __init__(self, values: RankedValues, sample: Sample) -> None:
        value_count, distinct_rows = len(values.distinct), values.sum_weights()
        self.counts = values.sum_weights(sample.copies)
        self.has_many = value_count >= MIN_DISTINCT_VALUES
        self.has_several = value_count >= MIN_DISTINCT_VALUES // 2
        self.is_lookup = self.counts.mean() >= _MIN_CATEGORY_ROWS  # as after a join
        self.is_unique = value_count > 1 and distinct_rows.max() == 1 and not self.is_lookup
        is_mostly_single = (distinct_rows == 1).sum() > distinct_rows.sum() / 2
        self.is_nearly_unique = self.has_many and not self.is_lookup and is_mostly_single
        # Whether the median row shares its value with few others in the table. The most frequent
        # value is ignored, since it may be a placeholder such as "guest".
        counts = np.sort(self.counts)[:-1]
        growth = 1 if sample.is_complete else sample.table_rows / sample.copies.sum()
        self.table_counts = 1 + (counts - 1) * growth
        is_rare = self.table_counts < _MIN_CATEGORY_ROWS
        self.is_rare = counts[is_rare].sum() > counts.sum() / 2


class _Digits:
    """The decimal form of sorted distinct integers, ignoring a placeholder at each end."""

    def __init__(self, distinct: np.ndarray, origin: int) -> None:
        inner = distinct[1:-1] if len(distinct) > 4 else distinct
        integers = [int(value) + origin for value in inner[:: len(inner) // 100 + 1]]
        self.numerals = list(map(str, integers))
        widths = set(map(len, self.numerals))
        self.width = widths.pop() if len(widths) == 1 and integers[0] > 0 else 0  # 0 if it varies
        self.has_two_tails = self.width > 0 and integer_keys.has_two_tails(distinct)
        self.is_round = all(value % 10 == 0 for value in integers)
        # Seconds, milliseconds, microseconds or nanoseconds, from 2001 to 2033.
        self.is_epoch = self.width in (10, 13, 16, 19) and self.numerals[-1][0] == "1"
        self.is_card = integers[0] >= 10 ** (_MIN_CARD_DIGITS - 1) and has_check_digit(
            self.numerals
        )


def _is_personal_number(name: str, digits: _Digits, repeats: _RepeatCounts) -> bool:
    """Card numbers, and phones or national ids: a measurement so precise would not repeat."""
    if digits.is_card:
        return True
    if digits.width < _MIN_PERSONAL_DIGITS or digits.is_round:
        return False
    if column_names.has_personal_attribute_hint(name):
        is_amount = digits.has_two_tails and len(column_names.split_name(name)) > 1
        return bool(repeats.has_several or repeats.is_rare) and not is_amount  # "revenue_mobile"
    is_barcode = digits.width >= 12 and has_check_digit(digits.numerals, is_barcode=True)
    is_repeated = repeats.has_several and not (repeats.is_nearly_unique or repeats.is_unique)
    # Integers beyond 2**53 are far longer than any phone number or national id.
    return is_repeated and digits.width <= 15 and not (digits.is_epoch or is_barcode)


def _is_personal_code(name: str, distinct: np.ndarray, repeats: _RepeatCounts) -> bool:
    if distinct.dtype == object:  # integers beyond 2**53, as text
        is_personal = has_check_digit([numeral.lstrip("-") for numeral in distinct[:100]])
    else:
        is_personal = are_integers(distinct) and _is_personal_number(
            name, _Digits(distinct, 0), repeats
        )
    is_pseudonym = column_names.has_personal_attribute_hint(name) and repeats.has_several
    return is_personal or is_pseudonym


def _is_free_text(distinct: np.ndarray, repeats: _RepeatCounts) -> bool:
    if repeats.counts[find_truncated_texts(distinct)].sum() > repeats.counts.sum() / 2:
        return True
    if not repeats.has_many or repeats.is_lookup:
        return False
    word_counts = pc.count_substring_regex(pa.array(distinct, pa.large_string()), r"\S+")
    return bool(pc.mean(word_counts).as_py() >= (4 if repeats.is_nearly_unique else 8))


def _match_majority(texts: np.ndarray, pattern: str) -> bool:
    return bool(match_texts(texts[:: len(texts) // 500 + 1], pattern).mean() >= 0.95)
