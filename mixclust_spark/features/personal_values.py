"""Recognises values that identify people: names, emails, phones, card numbers and national ids."""

import re
from collections.abc import Sequence

import numpy as np

from mixclust_spark.features import column_names
from mixclust_spark.features.person_names import match_names

_MAX_TESTED_VALUES = 200
_MIN_FULL_NAMES = 3
_MIN_SINGLE_NAMES = 8  # fewer words can all be names by chance
_MIN_PSEUDONYMS = 20

_IDENTIFIER = "|".join(
    [
        r"\S@[^\s@]+\.[^\W\d]",  # email
        # A phone number, a card number and most national ids.
        r"^\s*[A-Za-z]{0,3}[+(]{0,2}([ ()./-]{0,3}\d){9,19}[ -]?([A-Za-z]|x ?\d+)?\s*$",
        r"^\+[\d ().-]{8,}$|^\d{3}[ .-]\d{4}$",  # short phone
        r"^\d{0,6}[ -]?[*xX•]{4}[*xX• -]{0,15}\d{4}$|^[*xX]{3}-[*xX]{2}-\d{4}$",  # masked
        r"^[A-Z]{2}\d\d( ?[A-Z\d]{4}){3,7}( ?[A-Z\d]{1,3})?$",  # IBAN
        r"^[A-Z]{2}( ?\d\d){3} ?[A-D]$|^[XYZST\d]\d{7}-?[A-Z]$",  # UK, Spain, Singapore
        r"^[A-Z]{5}\d{4}[A-Z]$|^[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]$",  # India, Italy
        r"^[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d$",  # Mexico
        r"^\d{1,3}(\.\d{1,3}){2}\.\d{2,3}$",  # IP address
    ]
)
# These have as many digits: decimals, round amounts, ranges such as 10000-19999, and dates.
_NOT_AN_IDENTIFIER = (
    r"^\s*[-+]?\d+\.\d+\s*$|^[\d. ]+000$|^\d+[05]0[01] ?- ?\d+(00|99)$|^\d{3}-\d+(00|99)$"
    r"|^(19|20)\d\d-\d\d-\d\d\b[ /-]"
)


def is_personal_column(name: str, texts: Sequence[str]) -> bool:
    """Whether most of the sorted distinct `texts` identify people. `name` only breaks ties."""
    texts = texts[:: len(texts) // _MAX_TESTED_VALUES + 1]
    if len(texts) < 2:
        return False
    if _find_identifiers(texts).mean() >= 0.5:
        return True
    if len(texts) < _MIN_FULL_NAMES:
        return False
    full, probable, possible = (mask.mean() for mask in match_names(texts))
    if full >= 0.5 or (full >= 0.25 and probable >= 0.75):
        return True
    is_attribute = column_names.has_personal_attribute_hint(name)
    if is_attribute or column_names.has_person_hint(name):
        # Customer numbers, logins and street addresses have digits; customer types are few.
        min_count = _MIN_SINGLE_NAMES if is_attribute else _MIN_PSEUDONYMS
        has_pseudonyms = (
            len(texts) >= min_count and match_texts(texts, r"\d|\w\.[^\W\d]").mean() > 0.5
        )
        has_names = possible >= 0.3 if is_attribute else possible >= 0.75 and probable >= 0.4
        return bool(has_pseudonyms or has_names)
    if len(texts) < _MIN_SINGLE_NAMES or column_names.has_place_or_brand_hint(name):
        return False
    return bool(probable >= 0.5 and possible >= 0.85)


def find_personal_values(texts: Sequence[str]) -> np.ndarray:
    """A mask of the `texts` that identify people, in a column where most do not."""
    is_name = match_names(texts).is_full_name
    # A few brands and towns are named after people.
    return _find_identifiers(texts) | (is_name & (is_name.sum() >= max(5, len(texts) / 5)))


def has_check_digit(numerals: Sequence[str], is_barcode: bool = False) -> bool:
    """Whether nearly all `numerals` pass Luhn's test for cards, or else the test for barcodes."""
    weighted = [3 * d if is_barcode else 2 * d - 9 * (d > 4) for d in range(10)]
    totals = [
        sum(map(int, numeral[::-2])) + sum(weighted[int(digit)] for digit in numeral[-2::-2])
        for numeral in numerals
    ]
    return len(totals) >= 3 and bool(np.mean(np.array(totals) % 10 == 0) >= 0.9)


def match_texts(texts: Sequence[str] | np.ndarray, pattern: str) -> np.ndarray:
    """A mask of the `texts` in which the regular expression `pattern` occurs."""
    search = re.compile(pattern).search
    return np.array([search(text) is not None for text in texts], bool)


def _find_identifiers(texts: Sequence[str]) -> np.ndarray:
    is_identifier = match_texts(texts, _IDENTIFIER) & ~match_texts(texts, _NOT_AN_IDENTIFIER)
    is_numeral = match_texts(texts, r"^\d{12,14}$")
    if has_check_digit(
        [texts[index] for index in np.flatnonzero(is_numeral).tolist()], is_barcode=True
    ):
        is_identifier &= ~is_numeral  # products
    return is_identifier
