"""The pickled size of a UDF's closure: `python -m benchmarks.closure_size`."""

from pyspark import cloudpickle

from benchmarks.tables import PlantedClusters
from mixclust_spark import MixClust

TABLES = {
    "10 numbers, 6 categories of 3 to 50 values": PlantedClusters(),
    "100 numbers, 20 categories of 50 values": PlantedClusters(100, (50,) * 20),
}
MAX_SUMMARY_COUNTS = (100, 250, 1000, 2000, 5000)


def main() -> None:
    for name, planted in TABLES.items():
        rows = planted.draw_rows(40_000).to_pandas()
        print(f"{name}\n  maxSummaries, then kB for a mixture, and for outlierCol or summaries")
        for max_summaries in MAX_SUMMARY_COUNTS:
            fitted = MixClust(k=8, method="mixture", maxSummaries=max_summaries).fit(rows)._fitted
            sizes = (
                len(cloudpickle.dumps(udf)) for udf in (fitted.labeller, fitted.outlier_scorer)
            )
            print(f"  {max_summaries:5}", *(f"{size / 1000:7.0f}" for size in sizes), flush=True)


if __name__ == "__main__":
    main()
