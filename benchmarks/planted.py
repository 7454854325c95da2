"""Mean ARI of each method on generated tables with known segments, with and without refinement.

python -m benchmarks.planted GENERATOR [--methods auto ...] [--families plain noise]

GENERATOR is a Python file that comes with the quality suite. Its `tables(seeds)` yields a family's
name, a seed and a table with `frame`, `truth` and `params`.
"""

import argparse
import runpy
import warnings

import pandas as pd
from sklearn.utils.parallel import Parallel, delayed

from benchmarks.suite import compute_ari
from mixclust_spark import MixClust, MixClustWarning


def score_method(frame, truth, params, method, summarizer):
    warnings.simplefilter("ignore", MixClustWarning)
    runs = {"k given": {"k": len(set(truth))}, "k chosen": {}}
    if method not in ("auto", "mixture"):
        runs["k given, unrefined"] = runs["k given"] | {"methodParams": {"finish": 0}}
    scores = {"method": method, "summarizer": summarizer}
    for name, run_params in runs.items():
        model = MixClust(method=method, summarizer=summarizer, **params, **run_params).fit(frame)
        scores[name] = compute_ari(pd.Series(truth), model.transform(frame)["prediction"])
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generator")
    parser.add_argument("--methods", nargs="+", default=["auto"])
    parser.add_argument("--summarizers", nargs="+", default=["one_pass"])
    parser.add_argument("--families", nargs="+", help="by default, all")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=6)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    runs = Parallel(-1)(
        delayed(score_method)(table.frame, table.truth, table.params, method, summarizer)
        for family, _, table in runpy.run_path(arguments.generator)["tables"](seeds)
        if family in (arguments.families or [family])
        for method in arguments.methods
        for summarizer in arguments.summarizers
    )
    print(pd.DataFrame(runs).groupby(["method", "summarizer"]).mean().round(3).to_string())


if __name__ == "__main__":
    main()
