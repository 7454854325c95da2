"""A small mixed table with planted groups, the same on every version of numpy."""

import numpy as np
import pandas as pd

from mixclust_spark.backends.table import as_table

NUMBERS = ["spend", "visits", "tenure", "basket"]
CENTERS = np.array(
    [
        [0, 0, 0, 0],
        [9, 0, 9, 0],
        [0, 9, 9, 0],
        [9, 9, 0, 9],
        [0, 0, 9, 9],
        [18, 9, 9, 18],
        [-9, 9, 0, 9],
    ]
)
REGIONS = np.array(["north", "south", "east", "west", "coast", "islands", "hills"])
PLANS = np.array(["free", "basic", "plus"])


def make_customers(sizes, seed=0, noise=1.0):
    """`sizes` maps a group to its rows. Each group mostly has one region and one plan."""
    random = np.random.RandomState(seed)
    group = random.permutation(np.repeat(list(sizes), list(sizes.values())))
    frame = pd.DataFrame(random.normal(CENTERS[group], noise).round(4), columns=NUMBERS)
    is_typical = random.rand(2, len(group)) < 0.85
    frame["region"] = REGIONS[np.where(is_typical[0], group, random.randint(4, size=len(group)))]
    frame["plan"] = PLANS[np.where(is_typical[1], group % 3, random.randint(3, size=len(group)))]
    return frame.assign(label=group)  # a fit leaves out a column of this name


def predict_labels(model, frame):
    return model.transform(frame)["prediction"].to_numpy()


def encode_frame(plan, frame):
    table = as_table(frame)
    return plan.encoder.encode_rows(plan.to_raw({f.name: table.get_values(f) for f in plan.fields}))


def predict_spark_labels(model, frame):
    """In the order of the pandas frame that `to_spark` was given."""
    return np.array(
        [row[0] for row in model.transform(frame).sort("row").select("prediction").collect()]
    )


def to_spark(spark, frame, partitions=3):
    """With a column `row`, which models must exclude."""
    return spark.createDataFrame(frame.assign(row=range(len(frame)))).repartition(partitions)
