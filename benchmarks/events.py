"""Fit plus label on an event log, against a cached groupBy followed by MLlib's pipeline.

python benchmarks/events.py EVENT_COUNT
"""

import sys
import tempfile

import psutil
from baselines import fit_mllib_kmeans
from measurement import measure_step
from pyspark.sql import SparkSession

from mixclust_spark import MixClust

EVENTS_PER_ENTITY, DEPARTMENT_COUNT, SEGMENT_COUNT = 20, 8, 4
END_SECONDS = 1_798_675_200


def generate_events(spark, event_count):
    """One entity has a tenth of the events."""
    entity = f"if(rand(1) < 0.1, 0, bigint(rand(2) * {event_count // EVENTS_PER_ENTITY}))"
    segment = f"customer % {SEGMENT_COUNT}"
    department = f"if(rand(3) < 0.6, {segment}, int(rand(4) * {DEPARTMENT_COUNT}))"
    return (
        spark.range(0, event_count, 1, 8)
        .selectExpr(f"{entity} AS customer")
        .selectExpr(
            "customer",
            f"timestamp_seconds({END_SECONDS} - int(rand(5) * 6e7)) AS time",
            f"round(exp(2 + {segment} * 0.5 + randn(6) * 0.6), 2) AS amount",
            f"concat('d', {department}) AS department",
        )
    )


def run_baseline(events):
    age = f"({END_SECONDS} - unix_seconds(time)) / 86400"
    features = {
        "event_count": "count(*)",
        "recency": f"min({age})",
        "tenure": f"max({age})",
        "total": "sum(amount)",
        "typical": "avg(asinh(amount))",
    }
    features |= {f"d{i}": f"avg(int(department = 'd{i}'))" for i in range(DEPARTMENT_COUNT)}
    features |= {f"hour{i}": f"avg(int(hour(time) div 3 = {i}))" for i in range(8)}
    features |= {f"day{i}": f"avg(int(weekday(time) = {i}))" for i in range(7)}
    columns = ", ".join(f"{sql} AS {name}" for name, sql in features.items())
    query = f"SELECT customer, {columns} FROM {{events}} GROUP BY customer"
    entities = events.sparkSession.sql(query, events=events).cache()
    labelled = fit_mllib_kmeans(entities, list(features), SEGMENT_COUNT)(entities)
    labelled.write.format("noop").mode("overwrite").save()
    entities.unpersist()


def run_mixclust(events):
    model = MixClust(entityCol="customer", timeCol="time").fit(events)
    model.transform(events).write.format("noop").mode("overwrite").save()
    print(model.clusterSizes)


def get_cpu_seconds():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(process.cpu_times().user + process.cpu_times().system for process in processes)


if __name__ == "__main__":
    builder = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false")
    builder = builder.config("spark.driver.memory", "4g").config("spark.sql.shuffle.partitions", 8)
    spark = builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()
    with tempfile.TemporaryDirectory() as directory:
        generate_events(spark, int(sys.argv[1])).write.parquet(f"{directory}/events")
        for run in (run_mixclust, run_baseline):
            events, started = spark.read.parquet(f"{directory}/events"), get_cpu_seconds()
            _, figures = measure_step(lambda run=run, events=events: run(events))
            print(run.__name__, figures, f"{get_cpu_seconds() - started:.0f} CPU s", flush=True)
