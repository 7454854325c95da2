"""Recognises people's names by their values, with the word lists in `person_names.txt.gz`."""

import gzip
import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

_MAX_NAME_LENGTH = 60
_MAX_NAME_WORDS = 5
_WORD = re.compile(r"[^\W\d_]+")
_APOSTROPHE_OR_MARK = re.compile("['\u2019\u0300-\u036f\u0900-\u0903\u093a-\u094f]")
_TITLES = frozenset(["mr", "mrs", "ms", "miss", "dr", "prof", "herr", "frau", "mme", "sra", "jr"])
_PARTICLES = frozenset(
    ["van", "von", "der", "den", "de", "del", "da", "dos", "di", "la", "al", "el", "bin", "ben"]
)
# Words that make a value a company or a location, whatever names it also contains.
_NOT_A_PERSON = re.compile(
    r"&|\b(ltd|limited|inc|llc|llp|plc|gmbh|ag|corp|corporation|company|group|holdings?|sons"
    r"|bros|partners|bank|university|college|school|hospital|hotel|airport|airlines|county|city"
    r"|street|road|avenue)\b|^(san|santa|sao|st|saint|fort|port|mount|lake|new|los|las)\b"
)
# Han and Hangul names have no spaces. These endings mark a city, district or company instead.
_UNSPACED_NAME = re.compile("[\u3040-\u9fff]{2,6}|[\uac00-\ud7a3]{3}")
_UNSPACED_SUFFIXES = tuple("市省县縣区區州县県町村店司社시구군동도점")


class Lexicon(NamedTuple):
    given_names: frozenset[str]
    family_names: frozenset[str]
    common_words: frozenset[str]
    place_names: frozenset[str]  # whole names, which may have several words


class NameMatches(NamedTuple):
    """Masks over a list of texts, from the strongest evidence to the weakest."""

    is_full_name: np.ndarray  # a known given name with a known family name, or a title
    is_probable_name: np.ndarray  # also one known name, alone or beside initials or unknown words
    contains_name: np.ndarray  # also a name that is a common word or a place too


def split_words(text: str) -> list[str]:
    """Split `text` into words without case, accents or apostrophes."""
    letters = _APOSTROPHE_OR_MARK.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return _WORD.findall(unicodedata.normalize("NFC", letters))


@cache
def load_lexicon() -> Lexicon:
    text = gzip.decompress((files(__package__) / "person_names.txt.gz").read_bytes()).decode()
    _licence, *sections = text.split("\f")
    return Lexicon(*(frozenset(section.split("\n")) for section in sections))


def match_names(texts: Sequence[str]) -> NameMatches:
    scores = np.array([_score_name(text) for text in texts], int)
    return NameMatches(scores >= 3, scores >= 2, scores >= 1)


def _score_name(text: str) -> int:
    """The number of `NameMatches` masks that hold for `text`."""
    all_words = split_words(text) if len(text) <= _MAX_NAME_LENGTH else []
    words = [w for w in all_words if (w[1:] or not w.isascii()) and w not in _TITLES]
    words = [word for word in words if word not in _PARTICLES] if words[1:] else words
    phrase = " ".join(all_words)
    if not 0 < len(words) <= _MAX_NAME_WORDS or "&" in text or _NOT_A_PERSON.search(phrase):
        return 0
    lexicon = load_lexicon()
    if _UNSPACED_NAME.fullmatch(joined := "".join(words)):
        return _score_unspaced_name(joined, lexicon)
    given = {word for word in words if word in lexicon.given_names}
    family = {word for word in words if word in lexicon.family_names}
    names, common = given | family, lexicon.common_words.intersection(words)
    if all_words[0] in _TITLES:
        return 3
    if not names:
        return 0
    if phrase in lexicon.place_names or common - names or not names - common:
        return 1
    if given and family and len(names) > 1:
        return 3
    # Short words and words with digits are mostly codes, which match some name by chance.
    is_code = max(map(len, names)) < 3 or any(map(str.isdigit, text))
    return 1 if is_code or 2 * len(names) < len(words) else 2


def _score_unspaced_name(text: str, lexicon: Lexicon) -> int:
    if text.endswith(_UNSPACED_SUFFIXES) or text in lexicon.place_names:
        return 0
    rests = [text[end:] for end in (1, 2, 3) if text[:end] in lexicon.family_names]
    if any(rest in lexicon.given_names for rest in rests):
        return 3
    return 2 * (text in lexicon.given_names or any(len(rest) <= 2 for rest in rests))
