"""Tag sets in Arrow form. A backend passes an array of strings as one sorted, joined text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TAG_SEPARATOR = "\x1f"
TAG_PADDING = " []{}'\""  # around a tag in a text, as where a list was printed

_MAX_TESTED_TEXTS = 2000
_MAX_TITLE_WORDS = 15


class TagSets(NamedTuple):
    """Every occurrence of a tag, in row order."""

    row_indices: np.ndarray  # its row
    codes: np.ndarray  # its index in `words`
    words: list[str]
    blank: np.ndarray  # (rows,) NaN for a null, and 0 for a set

    @classmethod
    def from_texts(cls, texts: pa.Array, separator: str) -> "TagSets":
        blank = np.where(texts.is_null().to_numpy(zero_copy_only=False), np.nan, 0.0)
        if not pa.types.is_string(texts.type) and not pa.types.is_large_string(texts.type):
            texts = pa.nulls(len(texts), pa.string())  # no row has a tag, so there was no type
        lists = pc.split_pattern(texts, separator)
        tags = (
            lists.flatten()
            if separator == TAG_SEPARATOR
            else pc.utf8_trim(lists.flatten(), TAG_PADDING)
        )
        is_nonempty = pc.not_equal(tags, "")
        owners, encoded = (
            pc.list_parent_indices(lists).filter(is_nonempty),
            tags.filter(is_nonempty),
        )
        encoded = encoded.dictionary_encode()
        codes, words = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
        return cls(owners.to_numpy(), codes, words, blank)

    def flag_rows(self, spellings: Sequence[str], others: bool) -> np.ndarray:
        """Return 1 for rows with any of `spellings` or, if `others`, with any other tag."""
        is_listed = np.isin(np.array(self.words, object), np.array(spellings, object))
        flags = self.blank.copy()
        flags[self.row_indices[(is_listed != others)[self.codes]]] = 1
        return flags


def has_recurring_words(texts: np.ndarray) -> bool:
    """Whether the distinct `texts` are short, and built from a shared vocabulary as titles are."""
    texts = texts[:: len(texts) // _MAX_TESTED_TEXTS + 1]
    sets = TagSets.from_texts(pa.array(texts, pa.large_string()), " ")
    counts = np.bincount(sets.codes)
    is_short = 2 * len(texts) <= counts.sum() <= _MAX_TITLE_WORDS * len(texts)
    return bool(is_short and counts[counts >= 5].sum() >= counts.sum() / 2)


def join_tag_lists(lists: pa.Array) -> pa.Array:
    """Join each array of strings into one text: distinct, sorted by bytes, and without nulls."""
    encoded = lists.flatten().cast(pa.large_string()).dictionary_encode()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    is_valid, count = encoded.is_valid().to_numpy(zero_copy_only=False), max(len(order), 1)
    owners = pc.list_parent_indices(lists).to_numpy()[is_valid].astype(np.int64)
    occurrences = np.unique(
        owners * count + np.argsort(order)[encoded.indices.drop_null().to_numpy()]
    )
    starts = np.searchsorted(occurrences, np.arange(len(lists) + 1) * count)
    tags = encoded.dictionary.take(order[occurrences % count])
    sets = pa.LargeListArray.from_arrays(starts, tags, mask=lists.is_null())
    return pc.binary_join(sets, pa.scalar(TAG_SEPARATOR, pa.large_string()))
