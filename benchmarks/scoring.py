"""One row's latency beside scikit-learn's, and how often the SQL agrees with `transform`.

python -m benchmarks.scoring [--rows 50000]
"""

import argparse
import timeit

import duckdb
import numpy as np
import pyarrow as pa
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.tables import PlantedClusters
from mixclust_spark import MixClust
from tests.export import edge_cases


def measure_microseconds(call):
    call()
    return 1e6 * min(timeit.repeat(call, number=100, repeat=7)) / 100


def measure_latency():
    frame = PlantedClusters().draw_rows(20_000).drop_columns("label").to_pandas()
    numbers = list(frame.select_dtypes("number"))
    steps = [("numbers", StandardScaler(), numbers)]
    encoder = ColumnTransformer(steps, remainder=OneHotEncoder(handle_unknown="ignore"))
    pipeline, first_row = make_pipeline(encoder, KMeans(8, random_state=0)).fit(frame), frame[:1]
    baseline, (row,) = (
        measure_microseconds(lambda: pipeline.predict(first_row)),
        first_row.to_dict("records"),
    )
    for params in ({}, {"method": "ppa_fusion", "distance": "summary"}):
        model = MixClust(k=8, **params).fit(frame)
        latency = measure_microseconds(lambda model=model: model.predict(row))
        print(f"{params}: {latency:.0f} us against {baseline:.0f} us, {baseline / latency:.0f}x")


def measure_sql_agreement(rows):
    table = edge_cases.make_edge_case_table(rows, 2).append_column("row", pa.array(range(rows)))
    for name in edge_cases.MODELS:
        model = edge_cases.fit_edge_case_model(name)
        sql = model.toSQL("customers")
        with duckdb.connect() as connection:
            connection.register("customers", table)
            actual = connection.sql(sql).to_arrow_table().sort_by("row")["prediction"]
        mismatches = np.sum(actual.to_numpy() != model.transform(table)["prediction"].to_numpy())
        print(f"{name}: {mismatches} of {rows:,} rows differ; {len(sql):,} characters", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    measure_latency()
    measure_sql_agreement(parser.parse_args().rows)


if __name__ == "__main__":
    main()
