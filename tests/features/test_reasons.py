"""Typed notes, and the reasons of older formats."""

from mixclust_spark.features.reasons import Note, NoteKind, format_reason
from mixclust_spark.io.saving import format2, schema


def test_a_format_2_reason_becomes_notes_with_the_same_text():
    reason = "a number; a spike at 0; restates 'a {b}'; in columnWeights"
    document = {"model": {"plan": {"columns": [{"reason": reason}]}}}
    (column,) = format2.upgrade_document(document, "")["model"]["plan"]["columns"]
    notes = [schema.NOTE.from_json(note, {}) for note in column["notes"]]
    assert notes[:2] == [Note(NoteKind.POINT_MASS, "0"), Note(NoteKind.REDUNDANT, "a {b}")]
    assert format_reason(column["reason"], notes) == reason
