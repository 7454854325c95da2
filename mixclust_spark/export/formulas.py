"""SQL expressions that are valid in every dialect. Arguments never contain user-supplied text."""

from collections.abc import Iterable, Mapping
from itertools import batched
from typing import Any

import numpy as np

_MAX_TERMS_PER_SUM = 20  # parsers recurse once per term


def format_number(value: float) -> str:
    """Return the shortest literal. A long one gets an exponent, so it is not typed as DECIMAL."""
    text = str(value + 0).removesuffix(".0")
    return text + "e0" if len(text) > 16 and "e" not in text else text


def sum_terms(terms: Iterable[str]) -> str:
    parts = [term for term in terms if term]
    while len(parts) > _MAX_TERMS_PER_SUM:
        parts = [f"({' + '.join(batch)})" for batch in batched(parts, _MAX_TERMS_PER_SUM)]
    return " + ".join(parts).replace("+ -", "- ") or "0"


def sum_products(weights: np.ndarray, values: Iterable[str]) -> str:
    """Return the dot product, omitting terms whose weight is 0."""
    return sum_terms(f"{format_number(w)} * {x}" for w, x in zip(weights, values, strict=True) if w)


def subtract_constant(value: str, constant: float) -> str:
    operator = "+" if constant < 0 else "-"
    return f"({value} {operator} {format_number(abs(constant))})" if constant else value


def count_non_null(values: Iterable[str]) -> str:
    return sum_terms(f"CASE WHEN {value} IS NULL THEN 0 ELSE 1 END" for value in values)


def build_case(value: str, results: Mapping[Any, object], default: object = "NULL") -> str:
    branches = " ".join(f"WHEN {key} THEN {result}" for key, result in results.items())
    return f"CASE {value} {branches} ELSE {default} END" if branches else str(default)
