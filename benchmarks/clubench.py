"""Mean ARI on the tables of CLUBench, through pandas, beside its published scores.

python -m benchmarks.clubench DATA
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.utils.parallel import Parallel, delayed

from benchmarks.quality import score_table

PUBLISHED = ["kmeans", "gmm", "spectral", "spectral_tuned", "best_tuned", "kmeans_silhouette"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with clubench/scores.csv")
    data = parser.parse_args().data
    scores = pd.read_csv(data / "clubench" / "scores.csv", index_col="name")
    runs = Parallel(-1)(
        delayed(score_table)(data, "clubench", name, 1, "auto") for name in scores.index
    )
    rows = [(given, chosen, k) for (*_, given, _), (*_, chosen, k) in runs]
    scores[["k given", "k chosen", "k"]] = rows
    print(scores[["classes", "k", "k given", "k chosen"]].round(2).to_string(), end="\n\n")
    print(scores[[*PUBLISHED, "k given", "k chosen"]].mean().round(3).to_string())
    is_excessive = (scores["k"] > 10) & (scores["k"] >= 3 * scores["classes"])
    print(f"k is above 10 and three times the classes on {is_excessive.sum()} tables")


if __name__ == "__main__":
    main()
