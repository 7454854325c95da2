"""Redact cell values and credentials from the run record, which may be shared."""

import re

_START, _END = "\N{FIRST STRONG ISOLATE}", "\N{POP DIRECTIONAL ISOLATE}"
_CELL = re.compile(f"{_START}[^{_END}]*{_END}")
# Credentials in URIs: s3a://key:secret@bucket, sc://host/;token=...
_CREDENTIALS = re.compile(
    r"(?<=://)[^/@\s]*:[^/@\s]*(?=@)|(?<=token=)[^;&\s\"]+|(?<=sig=)[^;&\s\"]+"
)


def mark_sensitive(cell: str) -> str:
    """Quote `cell` for a message, with markers that `redact_for_record` replaces."""
    return f"{_START}{cell[:60]!r}{_END}"


def redact_for_console(message: str) -> str:
    return redact_credentials(message.replace(_START, "").replace(_END, ""))


def redact_for_record(message: str) -> str:
    return redact_credentials(_CELL.sub("a value", message))


def redact_credentials(text: str) -> str:
    return _CREDENTIALS.sub("***", text)
