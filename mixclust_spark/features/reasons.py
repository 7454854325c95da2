"""Why a column is excluded, and what the plan found in one that is not. Each value is its text."""

from collections.abc import Iterable
from enum import Enum, StrEnum
from typing import NamedTuple

from mixclust_spark.features.disclosure import MIN_GROUP_ROWS
from mixclust_spark.limits import MAX_LEVELS


class Exclusion(StrEnum):
    CONSTANT = "constant"
    CONSTANT_IN_SAMPLE = "constant in the sample"
    ALL_NULL = "all null"
    ALL_NULL_IN_SAMPLE = "all null in the sample"
    TOO_FEW_VALUES = f"fewer than {MIN_GROUP_ROWS} rows have a value"
    ROW_NUMBER = "a row number: unique, consecutive integers"
    KEY = "a key: few rows share each value"
    INTEGER_KEY = (
        "a key: its integers are distributed as identifiers are (list it in inputCols if not)"
    )
    MANY_LEVELS = f"a key: its {MAX_LEVELS} commonest values hold few of the rows"
    PERSONAL = "a key: its values look personal"
    FREE_TEXT = "free text"
    NUMBERS_AS_TEXT = "numbers stored as text: cast it to a number to use it"
    POINT_IN_TIME = "a point in time, which later rows move away from"
    UNEQUAL_LENGTHS = "arrays of unequal length"
    CONSTANT_TAGS = "no tag tells rows apart"


class NoteKind(Enum):
    """A saved model holds the member's name."""

    TEXT = "{}"  # from a model of format 1 or 2
    MISSING_VALUES = "has codes for unknown in missingValues"
    POINT_MASS = "a spike at {}"
    UNKNOWN_CODE = "a spike at {}, which may be a code for unknown (list it in missingValues if so)"
    TRUNCATED_LEVELS = "the commonest {} values seen are kept"
    ONE_HOT = "one of {} one-hot columns that count as one category"
    BLOCK_MEMBER = "counts as part of {!r}"
    REDUNDANT = "restates {!r}"
    DERIVED = "follows from other numbers, as a total or a product does"
    SHARED_LEVEL = "marks some rows exactly as {!r} does"
    UNRELATED = "unrelated to the other columns"
    INFORMATIVE_MISSINGNESS = "being missing has a meaning"
    USER_WEIGHT = "in columnWeights"
    COOCCURRENCE_WEIGHT = "weighted by co-occurrence"
    GIVEN_COVARIATE = "adjusted for, as it is in covariateCols"
    FOUND_COVARIATE = (
        "adjusted for, as the same clusters repeat within its values (list it in columnWeights to "
        "cluster on it)"
    )
    OTHER_VIEW = "part of another grouping than these clusters"
    NOT_SEPARATING = "it does not separate the clusters"
    KEY_HINT = "no value repeats, so list it in excludeCols if it is a key"
    ENTITY_HINT = "its values repeat: if the rows are events, set entityCol to cluster each {}"
    AGE_HINT = "set asOf to use its age, which stays valid over time"
    DATE_HINT = "cast the text to a date, and set asOf to use its age"
    TAG_HINT = "its words recur, so list it in tagCols to use them"
    CYCLE_HINT = "list it in cyclicCols if it is a cycle of {}"
    GEO_HINT = "list the pair in geoCols if it is a latitude and a longitude"
    RELATIVE_HINT = (
        "it rises with the row's total of {} like columns, so to compare their mix instead, list "
        "them in relativeCols"
    )


class Note(NamedTuple):
    kind: NoteKind
    detail: str = ""  # a column's name, a count or some values


def format_reason(reason: str, notes: Iterable[Note]) -> str:
    return "; ".join([reason, *(note.kind.value.format(note.detail) for note in notes)])
