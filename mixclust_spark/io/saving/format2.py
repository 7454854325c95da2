"""Migrate a document of format 2 to format 3. Keys that format 3 adds take their defaults."""

import re
from copy import deepcopy
from typing import Any

# The clauses of a column's reason that a refit or the clustering may withdraw, by kind of note.
_CLAUSES = {
    "unrelated": r"unrelated to the other columns()",
    "point_mass": r"a spike at (.*)",
    "redundant": r"restates ['\"]([^\\]*)['\"]",
    "shared_level": r"marks some rows exactly as ['\"]([^\\]*)['\"] does",
}


def upgrade_document(document: dict[str, Any], uid: str) -> dict[str, Any]:
    if "model" not in document:
        return document
    model = deepcopy(document["model"])
    # Release 0.1.0 appended the checksum of the last update's batch to the uid.
    if checksum := uid.partition("_with_")[2]:
        model.setdefault("provenance", {}).setdefault("batches", [checksum])
    # On Spark, the command of that release read a Parquet duration as its stored integer.
    model.setdefault("provenance", {})["integer_durations"] = True
    for column in model["plan"]["columns"]:
        column["reason"], *clauses = column["reason"].split("; ")
        column["notes"] = list(map(_parse_note, clauses))
    return {"model": model}


def _parse_note(clause: str) -> dict[str, str]:
    for kind, pattern in _CLAUSES.items():
        if match := re.fullmatch(pattern, clause):
            return {"kind": kind, "detail": match[1]}
    return {"kind": "text", "detail": clause}
