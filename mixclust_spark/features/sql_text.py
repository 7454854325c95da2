"""Escaping of identifiers and literals for Spark SQL."""

import re

_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Keywords that Spark can be configured to reserve, or that start an expression.
_KEYWORDS = re.compile(
    r"all|and|any|array|as|authorization|between|both|by|call|case|cast|check|collate|collation"
    r"|column|constraint|create|cross|current_\w+|default|distinct|div|else|end|escape|except"
    r"|execute|exists|false|fetch|filter|for|foreign|from|full|grant|group|having|ilike|in|inner"
    r"|intersect|interval|into|is|join|lateral|leading|left|like|limit|natural|not|null|offset|on"
    r"|only|or|order|outer|overlaps|primary|recursive|references|right|rlike|select|session_user"
    r"|some|sql|table|then|time|to|trailing|true|union|unique|unknown|user|using|when|where|with",
    re.IGNORECASE,
)


def quote_path(path: tuple[str, ...], always_quoted: bool = True) -> str:
    def quote_part(part: str) -> str:
        is_bare = not always_quoted and _PLAIN.fullmatch(part) and not _KEYWORDS.fullmatch(part)
        return part if is_bare else "`" + part.replace("`", "``") + "`"

    quoted = ".".join(map(quote_part, path))
    # Spark substitutes ${...} anywhere in SQL text, even between backticks.
    return f"IDENTIFIER({format_text_literal(quoted)})" if "${" in quoted else quoted


def format_text_literal(text: str) -> str:
    escaped = re.sub(r"[\\']", r"\\\g<0>", text)
    return "'" + re.sub(r"\$(?=\{)|[\x00-\x1f]", lambda c: f"\\u{ord(c[0]):04x}", escaped) + "'"


def format_number_literal(value: float, origin: int = 0) -> str:
    """Format `value + origin`, exactly if `value` is an integer."""
    is_integer = float(value).is_integer() and abs(value) < 1e18
    return str(int(value) + origin) if is_integer else repr(float(value) + origin)
