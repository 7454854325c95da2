"""Compare each paper's claims with measured results.

python -m benchmarks.papers DATA [--only chameleon,peaks,modularity,annce,ppa,consensus]

Each table is summarised once, and every method merges those summaries.
"""

import argparse
import time
import warnings
from dataclasses import replace
from inspect import unwrap
from pathlib import Path

import numpy as np
import pandas as pd
from kmodes.kmodes import KModes
from kmodes.kprototypes import KPrototypes
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans

from benchmarks.graphs import BEST_KNOWN_MODULARITY, build_adjacency, run_plain_cnm
from benchmarks.suite import compute_ari, list_scored_tables, load_table
from mixclust_spark import MixClustWarning
from mixclust_spark.backends.table import as_table
from mixclust_spark.merge.graph import build_summary_graph
from mixclust_spark.merge.methods import annce, consensus, get_method
from mixclust_spark.merge.methods.consensus import MEMBERS
from mixclust_spark.merge.methods.ppa_fusion import PPAFusion
from mixclust_spark.merge.methods.shared_steps import embed_summaries, refine_boundaries
from mixclust_spark.merge.network import find_communities
from mixclust_spark.model.assigners import ASSIGNERS
from mixclust_spark.model.settings import Settings
from mixclust_spark.summarize.summaries import renumber_groups
from mixclust_spark.threads import use_driver_threads
from mixclust_spark.workflows.fit import fit

PEAK_SHAPES = ["r15", "d31", "s1", "a1", "aggregation", "flame", "spiral"]
PEAK_TABLES = ["heart_cleveland", "credit_approval", "acute_inflammations", "soybean_small", "zoo"]
ANNCE_CLAIMS = {"iris": 1.0, "wine": 0.7359, "ionosphere": 0.6866}
SEEDS = 10
SAMPLE_ROWS = 50_000


class SummarizedTable:
    """A summarised table."""

    def __init__(self, data, group, name, **settings):
        self.frame, self.classes, params = load_table(data, group, name)
        self.k = self.classes.nunique()
        fitted, table = fit(self.frame, Settings(k=1, **params | settings)), as_table(self.frame)
        values = {field.name: table.get_values(field) for field in fitted.plan.fields}
        self.rows = fitted.plan.encoder.encode_rows(fitted.plan.to_raw(values))
        self.summary_ids = fitted.centres.find_nearest_indices(self.rows)
        indices = np.random.default_rng(0).permutation(self.rows.row_count)[:SAMPLE_ROWS]
        sample = fitted.summaries.reweight_sample(
            self.rows.take_rows(indices), self.summary_ids[indices]
        )
        self.problem = replace(
            fitted.build_clustering_input(), sample=sample, summary_ids=self.summary_ids[indices]
        )

    def merge(self, method, k, seed=0, **options):
        """Run the published procedure, without the shared steps."""
        problem = replace(self.problem, seed=seed) if seed else self.problem
        return get_method(method).merge(problem, k, space="distance", **options).labels

    def score_result(self, merged):
        if not merged.parameters:
            return self.compute_ari(merged.labels)
        return compute_ari(
            self.classes, ASSIGNERS[merged.assigner](**merged.parameters).label_rows(self.rows)
        )

    def compute_ari(self, labels):
        return compute_ari(self.classes, labels[self.summary_ids])

    def compute_accuracy(self, labels):
        return compute_accuracy(self.classes, labels[self.summary_ids])


def compute_accuracy(classes, clusters):
    """Return the accuracy under the best one-to-one matching of clusters to classes."""
    counts = pd.crosstab(classes.to_numpy(), clusters).to_numpy()
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum()


def measure_cpu_time(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def print_table(title, rows, mean=True):
    table = pd.DataFrame(rows).T
    if mean:
        table.loc["mean"] = table.mean()
    print(f"\n{title}\n{table.round(4).to_string()}", flush=True)


def measure_chameleon(data):
    rows = {}
    for group, name in list_scored_tables(data):
        if name.startswith("chameleon_"):
            case = SummarizedTable(data, group, name)
            rows[name] = {
                f"{score}, {variant}": case.compute_ari(case.merge("chameleon", k, score=score))
                for variant, k in (("k given", case.k), ("k chosen", None))
                for score in ("classic", "chameleon2")
            }
    print_table("Chameleon finds any shape, in noise: ARI", rows)


def measure_density_peaks(data):
    rows = {}
    for name in PEAK_SHAPES:
        case = SummarizedTable(data, "shapes", name)
        labels = case.merge("density_peaks", None)
        rows[name] = {
            "ARI": case.compute_ari(labels),
            "clusters": labels.max() + 1,
            "classes": case.k,
        }
    print_table("Density peaks finds its own centres", rows)
    rows = {}
    for name in PEAK_TABLES:
        case = SummarizedTable(data, "mixed", name, distance="dominance")
        rows[name] = {
            "density peaks": case.compute_accuracy(case.merge("density_peaks", case.k)),
            "k-prototypes": compute_accuracy(case.classes, fit_k_prototypes(case.frame, case.k)),
        }
    print_table(
        "With the dominance distance it is accurate on mixed tables: accuracy, k given", rows
    )


def fit_k_prototypes(frame, k):
    """The best of 10 starts, on z-scores with median imputation; k-modes if there is no number."""
    numbers = frame.select_dtypes("number").astype(float)
    scores = ((numbers.fillna(numbers.median()) - numbers.mean()) / numbers.std()).fillna(0)
    codes = frame.drop(columns=numbers.columns).apply(lambda column: column.factorize()[0])
    if numbers.empty:
        return KModes(k, init="Huang", random_state=0).fit_predict(codes.to_numpy())
    categorical = list(range(numbers.shape[1], frame.shape[1]))
    return KPrototypes(k, random_state=0).fit_predict(
        np.hstack([scores, codes]), categorical=categorical
    )


def measure_modularity(data):
    rows = {}
    for name, best in BEST_KNOWN_MODULARITY.items():
        edges = pd.read_csv(data / "graphs" / f"{name}.csv", header=0, names=["src", "dst"])
        graph = build_adjacency(edges)
        rows[name] = {
            "plain CNM": run_plain_cnm(graph).modularity,
            "with moves": find_communities(graph).modularity,
            "best known": best,
        }
    print_table("Moving members again beats plain CNM: Q", rows, mean=False)
    case = SummarizedTable(data, "numeric", "iris", scaling="none")
    results = {
        "plain CNM": run_plain_cnm(build_summary_graph(case.problem, 15, decay=1.0)).labels,
        "with moves, k chosen": case.merge("modularity", None),
        "with moves, k given": case.merge("modularity", 3),
    }
    rows = {
        variant: {"accuracy": case.compute_accuracy(x), "clusters": x.max() + 1}
        for variant, x in results.items()
    }
    print_table("It is more accurate on Iris", rows, mean=False)


def measure_annce(data):
    thresholds, rows = [step / 20 for step in range(1, 21)], {}
    for name, claimed in ANNCE_CLAIMS.items():
        case = SummarizedTable(data, "numeric", name, scaling="minmax", distance="summary")

        def maximize_accuracy(sizes, case=case):
            results = annce.generate_candidates(
                case.problem, case.k, sizes, thresholds, iterations=10
            )
            return max(case.compute_accuracy(candidate.labels) for candidate in results)

        rows[name] = {
            "claimed": claimed,
            "as printed, tuned": maximize_accuracy([len(case.problem.summaries) - 1]),
            "q=5, tuned": maximize_accuracy([5]),
            "q tuned too": maximize_accuracy(list(annce.NEIGHBOUR_COUNTS)),
            "untuned, k given": case.compute_accuracy(case.merge("annce", case.k)),
            "untuned, k chosen": case.compute_accuracy(case.merge("annce", None)),
        }
    print_table(
        "ANNCE with min-max scaling: accuracy. Tuned means on the labels, k given", rows, mean=False
    )


def measure_ppa_fusion(data):
    rows = {}
    for group, name in list_scored_tables(data):
        if group == "numeric":
            case, rows[name] = SummarizedTable(data, group, name), {}
            for variant, runs in (("one run", 1), ("fusion", 10)):
                results = [case.merge("ppa_fusion", case.k, s, runs=runs) for s in range(SEEDS)]
                scores = [case.compute_ari(labels) for labels in results]
                rows[name] |= {variant: np.mean(scores), f"{variant}, sd": np.std(scores)}
            single, points = PPAFusion(case.problem, runs=1), case.problem.points
            _, ppa_seconds = measure_cpu_time(
                single.extract_classes, single.compute_radius_range()[0] / 2, case.k
            )
            means = KMeans(case.k, n_init=1, random_state=0)
            labels, kmeans_seconds = measure_cpu_time(
                means.fit_predict, points, None, single.weights
            )
            rows[name] |= {
                "k-means": case.compute_ari(labels),
                "PPA / k-means time": ppa_seconds / kmeans_seconds,
            }
    print_table(
        f"Fusion is more accurate and steadier than PPA: ARI over {SEEDS} seeds, k given", rows
    )


def measure_consensus(data):
    records = []
    for group, name in list_scored_tables(data):
        case = SummarizedTable(data, group, name)
        estimator = case.problem.create_estimator()
        problem = embed_summaries(case.problem, estimator)
        _ = problem.neighbours  # cached, so excluded from every method's time
        for variant, k in (("k given", case.k), ("k chosen", None)):
            runs = {
                method: measure_cpu_time(unwrap(get_method(method).merge), problem, k)
                for method in MEMBERS
            }
            labels = {
                method: renumber_groups(merged.labels) for method, (merged, _) in runs.items()
            }
            merged, combine_seconds = measure_cpu_time(
                consensus.combine_labellings, problem, k, labels
            )
            runs["consensus"] = (
                merged,
                combine_seconds + sum(seconds for _, seconds in runs.values()),
            )
            del runs["mixture"]
            for method, (merged, seconds) in runs.items():
                scores = (
                    case.score_result(refine_boundaries(problem, estimator, merged, None)),
                    case.score_result(merged),
                )
                records.append((method, variant, group, name, *scores, seconds))
    columns = ["method", "k", "group", "name", "finished", "unfinished", "seconds"]
    table = pd.DataFrame(records, columns=columns)
    for step in ("finished", "unfinished"):
        means = table.pivot_table(step, "method", ["k", "group"], sort=False)
        print_table(f"Every method on the quality suite, {step}: mean ARI", means.T, mean=False)
    seconds = table.groupby("method", sort=False)["seconds"].agg(["median", "max"])
    print_table("CPU seconds for a merge, any compiling included", seconds.T, mean=False)
    return table


SECTIONS = {
    "chameleon": measure_chameleon,
    "peaks": measure_density_peaks,
    "modularity": measure_modularity,
    "annce": measure_annce,
    "ppa": measure_ppa_fusion,
    "consensus": measure_consensus,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with catalog.csv")
    parser.add_argument("--only", type=lambda text: text.split(","), default=SECTIONS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MixClustWarning)
    with use_driver_threads():
        for name in arguments.only:
            SECTIONS[name](arguments.data)


if __name__ == "__main__":
    main()
