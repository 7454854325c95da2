import numpy as np
import pandas as pd

from mixclust_spark import MixClust, MixClustModel
from tests.workflows.customers import make_customers, predict_labels


def test_ten_nights_with_a_cluster_that_appears_and_one_that_vanishes(tmp_path):
    estimator = MixClust(maxSummaries=300)
    table = make_customers({0: 2000, 1: 1500, 2: 1000, 3: 500}, noise=1.5)
    estimator.fit(table).save(tmp_path)
    for night in range(1, 11):
        previous = MixClustModel.load(tmp_path)
        unchanged = table[table["label"] != 3] if night == 6 else table
        count = len(table) // 50
        arrivals = {5: count} if night in (3, 4, 5) else {1: count // 2, 2: count // 2}
        table = pd.concat([unchanged, make_customers(arrivals, seed=night, noise=1.5)])
        model = estimator.fit(table).alignTo(previous)
        model.write().overwrite().save(tmp_path)
        assert (
            np.mean(predict_labels(model, unchanged) == predict_labels(previous, unchanged)) >= 0.99
        )
    ids = pd.Series(predict_labels(model, table)).groupby(table["label"].to_numpy()).median()
    assert ids.to_dict() == {0: 0, 1: 1, 2: 2, 5: 4}
