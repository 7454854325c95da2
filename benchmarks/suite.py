"""Loading and scoring of the quality suite's tables."""

from pathlib import Path

import pandas as pd
from sklearn.metrics import adjusted_rand_score

GROUPS = ("mixed", "numeric", "shapes")


def list_scored_tables(data):
    """Return the (group, name) of each scored table."""
    catalog = pd.read_csv(Path(data) / "catalog.csv")
    scored = catalog[catalog["scored"] & catalog["group"].isin(GROUPS)]
    return list(zip(scored["group"], scored["name"], strict=True))


def load_table(data, group, name):
    """Return the input columns, the true classes (null for noise) and the params of `group`."""
    frame = pd.read_parquet(Path(data) / group / f"{name}.parquet")
    return (
        frame.drop(columns="label"),
        frame["label"],
        {"scaling": "none"} if group == "shapes" else {},
    )


def compute_ari(classes, clusters):
    """Return the adjusted Rand index over the rows whose class is not null."""
    known = classes.notna().to_numpy()
    return adjusted_rand_score(
        pd.factorize(classes[known])[0], pd.Series(clusters).to_numpy()[known]
    )
