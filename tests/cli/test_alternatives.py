import numpy as np
import pandas as pd

import mixclust_spark


def test_alternatives_are_shown_and_saved(mixclust):
    generator = np.random.default_rng(0)
    groups = generator.integers(2, size=(400, 2))
    values = generator.normal(groups[:, [0, 0, 0, 1, 1]] * 8).round(2)
    frame = pd.DataFrame(values, columns=list("abcde"))
    frame.to_csv("rows.csv", index=False)
    mixclust("fit rows.csv --output out --model model")
    record = mixclust("alternatives rows.csv --model model --save-to more --record run.json").record
    drivers = [set(row["columns"].split(", ")) for row in record["alternatives"]]
    assert drivers == [set("abc"), set("de")]
    labels = mixclust_spark.load("more/1").transform(frame)["prediction"]
    assert (labels == groups[:, 1]).mean() in (0, 1)
