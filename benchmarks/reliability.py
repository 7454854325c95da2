"""The accuracy of probabilities, rules, stability and outlier scores.

python -m benchmarks.reliability [--seeds 5] [FLIGHTS.parquet]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from benchmarks.nightly import SegmentGenerator, time_call
from mixclust_spark import MixClust

PROPORTIONS = [0.3, 0.25, 0.2, 0.15, 0.1]
MIN_ROUTE_FLIGHTS = 50  # flights in a year


def compute_calibration_error(explained: pd.DataFrame) -> float:
    """Return the expected calibration error over ten bins, after matching clusters to segments."""
    counts = pd.crosstab(explained["prediction"], explained["label"])
    clusters, segments = linear_sum_assignment(counts, maximize=True)
    matches = dict(zip(counts.index[clusters], counts.columns[segments], strict=True))
    errors = explained["confidence"] - (explained["prediction"].map(matches) == explained["label"])
    bins = np.minimum(10 * explained["confidence"], 9).astype(int)
    return errors.groupby(bins).sum().abs().sum() / len(explained)


def measure_generated_table(seed: int, missing_rate: float) -> dict[str, float]:
    generator = SegmentGenerator(seed)
    rows = generator.draw_rows(generator.random.choice(len(PROPORTIONS), 5000, p=PROPORTIONS))
    rows = rows.mask(
        (generator.random.random(rows.shape) < missing_rate) & (rows.columns != "label")
    )
    model, forced = (MixClust(k=len(PROPORTIONS) + extra).fit(rows) for extra in (0, 3))
    rules = model.rules(rows)
    return {
        "calibration error": compute_calibration_error(model.explain(rows)),
        "precision of rules": rules["precision"].mean(),
        "recall of rules": rules["recall"].mean(),
        "lowest stability": model.stability(rows)["stability"].min(),
        "the same with three clusters too many": forced.stability(rows)["stability"].min(),
    }


def measure_outliers(flights: pd.DataFrame) -> None:
    model, fit = time_call(MixClust(outlierCol="score").fit, flights)
    explained = model.explain(flights)
    flagged, longest = explained["score"] > 0.5, flights["dep_delay"].nlargest(10).index
    routes = flagged.groupby([flights["origin"], flights["dest"]]).agg(["mean", "size"])
    rank = explained["score"].rank(ascending=False)[longest].max()
    print("worst rank of the ten longest delays:", rank)
    fastest = (flights["distance"] / flights["air_time"]).idxmax()
    top_share = (explained["score"] >= explained["score"][fastest]).mean()
    print(f"the fastest flight: top {top_share:.1%}, {explained['unusualColumns'][fastest]}")
    print(f"flagged: {flagged.mean():.1%}")
    print(f"to Honolulu: {flagged[flights['dest'] == 'HNL'].mean():.1%}")
    print(
        f"most of a regular route: {routes['mean'][routes['size'] >= MIN_ROUTE_FLIGHTS].max():.1%}"
    )
    print("flagged with no reason:", (explained["unusualColumns"][flagged] == "").sum())
    model.setOutlierCol(None)
    explain_seconds, transform_seconds = (
        time_call(call, flights)[1] for call in (model.explain, model.transform)
    )
    print(f"explain takes {explain_seconds / transform_seconds:.2f} transforms")
    calls = {"rules": model.rules, "stability": model.stability, "refit": model.refit}
    for name, call in (calls | {"split": lambda rows: model.split(0, rows)}).items():
        print(f"{name} takes {time_call(call, flights)[1] / fit:.2f} fits")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flights", nargs="?", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for missing_rate in (0, 0.25):
        results = pd.DataFrame(
            measure_generated_table(seed, missing_rate) for seed in range(arguments.seeds)
        )
        print(
            f"{missing_rate:.0%} of cells missing",
            results.agg(["mean", "min", "max"]).T.round(3),
            sep="\n",
        )
    if arguments.flights:
        measure_outliers(pd.read_parquet(arguments.flights))


if __name__ == "__main__":
    main()
