"""Mean ARI on the quality suite, through pandas, beside the baselines' scores.

python -m benchmarks.quality DATA [--seeds 3] [--method auto] [--groups mixed,numeric,shapes]
"""

import argparse
import warnings
from itertools import chain, product
from pathlib import Path

import pandas as pd
from sklearn.utils.parallel import Parallel, delayed

from benchmarks.suite import GROUPS, compute_ari, list_scored_tables, load_table
from mixclust_spark import MixClust, MixClustWarning


def score_table(data, group, name, seeds, method):
    warnings.simplefilter("ignore", MixClustWarning)
    frame, classes, params = load_table(data, group, name)
    runs = []
    for k, seed in product((classes.nunique(), None), range(seeds)):
        model = MixClust(k=k, seed=seed, method=method, **params).fit(frame)
        score = compute_ari(classes, model.transform(frame)["prediction"])
        runs.append((group, name, k is not None, score, model.numClusters))
    return runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the directory with catalog.csv and peer_scores.csv"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--groups", type=lambda text: text.split(","), default=GROUPS)
    arguments = parser.parse_args()

    keys = ["k_given", "group", "name"]
    scored = pd.DataFrame(list_scored_tables(arguments.data), columns=keys[1:])
    runs = Parallel(-1)(
        delayed(score_table)(arguments.data, group, name, arguments.seeds, arguments.method)
        for group, name in scored.to_numpy()
        if group in arguments.groups
    )
    runs = pd.DataFrame(chain(*runs), columns=["group", "name", "k_given", "mixclust", "clusters"])
    scores = runs.groupby(keys).mean()
    baselines = pd.read_csv(arguments.data / "peer_scores.csv")
    baselines = baselines.pivot_table("ari", keys, "peer").reindex(scores.index)
    tables = scores.assign(best_peer=baselines.max(axis=1), which=baselines.idxmax(axis=1))
    print(tables.round(2).to_string(), end="\n\n")
    means = baselines.assign(best_by_table=tables["best_peer"], mixclust=scores["mixclust"])
    thirds = pd.MultiIndex.from_frame(scored[scored.groupby("group").cumcount() % 3 == 2])
    subset = means[means.index.droplevel("k_given").isin(thirds)]
    for title, part in (("All tables", means), ("Every third table", subset)):
        print(title, part.groupby(keys[:2]).mean().T.round(3).to_string(na_rep=""), sep="\n")


if __name__ == "__main__":
    main()
