"""Stability of cluster ids across refits: `python -m benchmarks.nightly [TABLE.parquet ...]`.

Each table is refitted 30 times. Without a table, generated segments appear, disappear and drift. A
column named `label` is not an input.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from mixclust_spark import MixClust, MixClustModel
from mixclust_spark.backends.table import as_table
from mixclust_spark.mixture.em import run_em, to_responsibilities
from mixclust_spark.mixture.families.student_t import MAX_FACTORS, Covariance
from mixclust_spark.threads import use_driver_threads

NIGHTS, REPLACED_PROPORTION = 30, 0.02


def predict_labels(model: MixClustModel, rows: pd.DataFrame) -> np.ndarray:
    return model.transform(rows)["prediction"].to_numpy()


def time_call(call, *arguments):
    started = time.perf_counter()
    return call(*arguments), time.perf_counter() - started


def compute_relative_gains(
    fresh: MixClustModel, rows: pd.DataFrame, model: MixClustModel
) -> list[float]:
    """Return the log-likelihood gain of `model` over one class, relative to that of `fresh`.

    Each partition is fitted with latent classes, first with factors and then without. The scales
    and variables are those of `fresh`, which favours it.
    """
    fitted, table = fresh._fitted, as_table(rows)
    raw = fitted.plan.to_raw({field.name: table.get_values(field) for field in fitted.plan.fields})
    with use_driver_threads():
        problem = fitted.build_subset_input(
            fitted.plan.encoder.encode_rows(raw), np.zeros(len(raw)), len(raw)
        )
        estimator = problem.create_estimator()
        data = estimator.build_training_set(estimator.draw_rows(10_000))
        indices = data.row_indices
        partitions = [
            0 * indices,
            predict_labels(fresh, rows)[indices],
            predict_labels(model, rows)[indices],
        ]
        gains = []
        for factors in (MAX_FACTORS, 0):
            families = data.with_covariance(Covariance(factors))
            fits = (
                run_em(data, to_responsibilities(x, data.weights), 1, families) for x in partitions
            )
            baseline, best, refitted = (fit.log_likelihood for fit in fits)
            gains.append((refitted - baseline) / (best - baseline))
    return gains


def simulate_month(rows: pd.DataFrame, k: int | None, seed: int) -> str:
    random, rows = np.random.default_rng(seed), rows.sample(frac=1, random_state=seed)
    size = int(len(rows) / (1 + NIGHTS * REPLACED_PROPORTION))
    table, count = rows[:size], int(size * REPLACED_PROPORTION)
    first = model = MixClust(k=k).fit(table)
    agreement, seconds, events = [], [], 0
    for start in range(size, size + NIGHTS * count, count):
        retained = table.iloc[random.permutation(size)[count:]]
        table, previous = pd.concat([retained, rows[start : start + count]]), model
        model, elapsed = time_call(previous.refit, table)
        agreement.append(
            np.mean(predict_labels(model, retained) == predict_labels(previous, retained))
        )
        seconds.append(elapsed)
        events += len(model.alignment.new + model.alignment.retired)
    fresh, elapsed = time_call(MixClust(k=k).fit, table)
    gain, plain_gain = compute_relative_gains(fresh, table, model)
    overall = np.mean(predict_labels(model, table) == predict_labels(first, table))
    return (
        f"worst night {min(agreement):.1%}, month {overall:.1%}, {events} ids new or retired; "
        f"gain {gain:.0%} of a fresh fit's (without factors {plain_gain:.0%}; "
        f"k = {model.numClusters} and {fresh.numClusters}); "
        f"time {np.median(seconds) / elapsed:.2f} of a fit's"
    )


class SegmentGenerator:
    """Five numbers and three categories. Segments lie about four deviations apart."""

    def __init__(self, seed: int) -> None:
        self.random = random = np.random.default_rng(seed)
        self.means, self.probabilities = (
            random.normal(0, 1.6, (6, 5)),
            random.dirichlet([0.5] * 4, (3, 6)),
        )

    def draw_rows(self, segments: np.ndarray) -> pd.DataFrame:
        numbers = self.random.normal(self.means[segments])
        numbers[:, :2] = np.exp(numbers[:, :2] / 2)
        frame = pd.DataFrame(numbers).add_prefix("x")
        for index, probabilities in enumerate(self.probabilities):
            codes = (
                self.random.random((len(segments), 1)) > probabilities.cumsum(1)[segments, :-1]
            ).sum(1)
            frame[f"c{index}"] = np.array(list("abcd"))[codes]
        return frame.assign(label=segments)


def simulate_segment_changes(seed: int, rows: int = 5000) -> pd.Series:
    """Segment 5 appears in the first refit, 4 disappears in the third, and 3 then drifts."""
    generator = SegmentGenerator(seed)
    table = generator.draw_rows(generator.random.choice(5, rows, p=[0.3, 0.25, 0.2, 0.15, 0.1]))
    model = MixClust(k=5).fit(table)

    def find_cluster_id(segment: int) -> int:
        return np.bincount(predict_labels(model, table[table["label"] == segment])).argmax()

    first, vanishing, moving = set(model.clusterSizes), find_cluster_id(4), find_cluster_id(3)
    table = pd.concat([table, generator.draw_rows(np.full(rows * 3 // 100, 5))])
    model = model.refit(table).refit(table)
    checks = {"appears": find_cluster_id(5) not in first and model.numClusters == len(first) + 1}
    table = table[table["label"] != 4]
    model = model.refit(table)
    checks["retires"], ids = model.alignment.retired == (vanishing,), set(model.clusterSizes)
    direction = generator.means[3] - generator.means.mean(axis=0)
    for _ in range(15):
        generator.means[3] += 0.25 * direction / np.linalg.norm(direction)
        is_unchanged = table["label"] != 3
        table = pd.concat(
            [table[is_unchanged], generator.draw_rows(np.full((~is_unchanged).sum(), 3))]
        )
        model = model.refit(table)
    checks["moves"] = find_cluster_id(3) == moving and set(model.clusterSizes) == ids
    return pd.Series(checks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for path in arguments.tables:
        for k in (7, None):
            for seed in range(arguments.seeds):
                print(
                    f"{path.stem}, k={k}:",
                    simulate_month(pd.read_parquet(path), k, seed),
                    flush=True,
                )
    if not arguments.tables:
        print(pd.DataFrame(map(simulate_segment_changes, range(arguments.seeds))).sum().to_string())


if __name__ == "__main__":
    main()
