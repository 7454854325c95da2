"""The limits stated in docs/limits.md."""

MAX_COLUMNS = 4000
MAX_LEVELS = 255  # values kept for one category; rarer ones share the level "other"
MAX_TOTAL_LEVELS = 4096
MAX_TEXT_LENGTH = 1000  # characters; longer values share the level "other"
MAX_WEIGHT = 1e30  # of the highest row weight, which must also be at least 1 / MAX_WEIGHT
MAX_COLUMN_WEIGHT = 1e6
MIN_SUMMARIES = 10
MAX_SUMMARIES = 5000
MAX_K = 1000
MAX_CLASSES = 100_000  # distinct values in the label column of an evaluation
MAX_OUTCOME_VALUES = 20  # distinct values in an outcome column of text
MAX_NAME_LENGTH = 200  # characters in the name of a cluster
DEFAULT_MAX_K = 200  # the default method's maximum k, unless maxK is set
MIN_SPLIT_ROWS = 5  # for each part of a cluster that is split
