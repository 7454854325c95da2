"""Hints in a column's name. A hint proposes a role, and the values must then support it."""

import re

_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_CODE_WORD = re.compile(
    r"id|key|uuid|guid|pk|sk|code|zip|(zip|post|postal)code|(user|cust|customer|client|account"
    r"|member|person|patient|employee|order|product|item|session|transaction|device|row|record)id"
)
_SERIAL_NAME = re.compile(
    r"(.* )?(\w*(number|num|nbr|nr)|no|index|idx|row|serial|hash|ref)|unnamed 0|index level \d+"
)
_PERSON_ROLE = (
    r"(user|cust|customer|client|member|person|patient|employee|contact|buyer|guest|passenger"
    r"|student|owner|author|holder|recipient|sender)"
)
_PERSON_NAME = re.compile(rf"(.* )?{_PERSON_ROLE}|name")
_PERSONAL_ATTRIBUTE = re.compile(
    rf"(.* )?({_PERSON_ROLE} ?(name|id)|(first|last|full|middle|given|family|sur|fore|nick) ?name"
    r"|login|e ?mail|(tele)?phone|tel|mobile|fax|ssn|passport|iban|address|street)"
    r"( (number|no|\d))?"
)
_PLACE_OR_BRAND = re.compile(
    r"\b(city|town|county|state|region|district|location|station|branch|store|brand|make|model"
    r"|product|company|manufacturer|team)\b"
)
# In "revenue_per_customer" and "lines_of_code", the last word is not what the column holds.
_PREPOSITIONS = frozenset(["per", "by", "of", "in", "for"])


def split_name(name: str) -> list[str]:
    return [word.lower() for word in _WORD_BREAK.split(name) if word] or [""]


def has_code_hint(name: str) -> bool:
    words = split_name(name)
    is_suffixed = bool(_CODE_WORD.fullmatch(words[-1])) and _PREPOSITIONS.isdisjoint(words[-2:-1])
    return words[0] == "id" or is_suffixed


def has_key_hint(name: str) -> bool:
    return has_code_hint(name) or _match_name(_SERIAL_NAME, name)


def has_person_hint(name: str) -> bool:
    """Whether `name` is a role such as "customer", which a type or a company can also have."""
    return _match_name(_PERSON_NAME, name)


def has_personal_attribute_hint(name: str) -> bool:
    return _match_name(_PERSONAL_ATTRIBUTE, name)


def has_place_or_brand_hint(name: str) -> bool:
    return bool(_PLACE_OR_BRAND.search(" ".join(split_name(name))))


def _match_name(pattern: re.Pattern[str], name: str) -> bool:
    words = split_name(name)
    singular = re.sub("(?<=ss)es$|(?<!s)s$", "", " ".join(words))
    return bool(pattern.fullmatch(singular)) and _PREPOSITIONS.isdisjoint(words[-2:-1])
