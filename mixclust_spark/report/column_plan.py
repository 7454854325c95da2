"""The column plan as a table, with one row per heading."""

import re
from typing import NamedTuple

import pandas as pd

from mixclust_spark.features.reasons import Note, NoteKind, format_reason
from mixclust_spark.model.fitted import FittedModel

# Rewordings of a reason's notes. An empty one omits a note that the role already implies.
_PLAIN_NOTES = {
    r"a number|text|boolean|a time|an array element|a category by its type": "",
    r"a spike at (.+)": r"unusually many rows are exactly \1",
    r"a spike": "unusually many rows have one value",
    r"restates (.+)": r"says the same as \1, so it is not counted twice",
    r"follows from other numbers.*": "follows from other columns, so it is not counted twice",
    r"marks some rows exactly as (.+) does": r"partly repeats \1",
    r"it does not separate the clusters": "not needed to tell the clusters apart",
    r"being missing has a meaning": "an empty cell counts as information",
    r"a key: few rows share each value": "an identifier: few rows share each value",
    r"a key: (.+)": r"an identifier: \1",
    r"an outcome": "an outcome: reported for each cluster",
    r"only described": "described for each cluster",
}


class PlanEntry(NamedTuple):
    """A row of the column plan, for readers who do not know the model's terms."""

    column: str
    role: str
    importance: float | None  # None if the column is not clustered on
    note: str


def list_plan_entries(plan: pd.DataFrame, importances: dict[str, float]) -> list[PlanEntry]:
    """Reword the result of `build_column_plan`, the most important column first."""
    entries = [
        PlanEntry(name, role, importances.get(name), _reword_reason(reason))
        for name, role, reason in plan[["column", "role", "reason"]].to_numpy()
    ]
    return sorted(entries, key=lambda e: 1 if e.importance is None else -round(e.importance, 9))


def _reword_reason(reason: str) -> str:
    notes = []
    for note in reason.split("; "):
        for pattern, replacement in _PLAIN_NOTES.items():
            if match := re.fullmatch(pattern, note):
                note = match.expand(replacement)
                break
        notes.append(note)
    return "; ".join(filter(None, notes))


def build_column_plan(fit: FittedModel) -> pd.DataFrame:
    """A heading with several columns gets the notes that they all share."""
    rows, notes, columns = [], _collect_notes(fit), fit.plan.columns
    for heading, indices in fit.plan.indices_by_display_name.items():
        used = [index for index in indices if columns[index].likelihood_weight != 0] or indices
        shared = [note for note in notes[used[0]] if all(note in notes[index] for index in used)]
        column, weight = columns[used[0]], max(columns[index].weight for index in used)
        reason = format_reason(column.reason, shared)
        rows.append((heading, column.role, column.scaling, weight, reason))
    rows += [(name, "left out", "", 0.0, reason) for name, reason in fit.plan.excluded.items()]
    return pd.DataFrame(rows, columns=["column", "role", "scaling", "weight", "reason"])


def _collect_notes(fit: FittedModel) -> list[list[Note]]:
    """Return each column's notes. The clustering's findings replace the plan's `UNRELATED`."""

    def list_columns(key: str) -> list[int]:
        encoded = fit.clustering.diagnostics.get(key, ())
        return [index for column in encoded for index in fit.plan.get_source_indices(column)]

    findings: dict[int, tuple[Note, ...]] = {}
    for indices, kinds in (  # the later overrule the earlier
        (list_columns("modelled"), [NoteKind.NOT_SEPARATING]),
        (list_columns("separating"), []),
        (list_columns("other_views"), [NoteKind.OTHER_VIEW]),
        (list_columns("adjusted"), [NoteKind.FOUND_COVARIATE]),
        ([i for i, c in enumerate(fit.plan.columns) if c.is_covariate], [NoteKind.GIVEN_COVARIATE]),
    ):
        findings |= dict.fromkeys(indices, tuple(map(Note, kinds)))
    return [
        [note for note in column.notes if note.kind != NoteKind.UNRELATED or index not in findings]
        + list(findings.get(index, ()))
        for index, column in enumerate(fit.plan.columns)
    ]
