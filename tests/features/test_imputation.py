import numpy as np
import pandas as pd

from mixclust_spark import MixClust


def test_no_prototype_holds_the_value_of_a_row():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(200, 3))).add_prefix("x")
    frame.loc[generator.random(200) < 0.8, "x2"] = np.nan
    plan = MixClust(k=2, inputCols=list(frame)).fit(frame)._fitted.plan
    rows = plan.encoder.encode_rows(frame[[column.name for column in plan.numbers]].to_numpy())
    observed = np.where(rows.missing, np.nan, rows.numbers)
    assert len(plan.imputer.numbers) > 5
    assert not np.isclose(observed[:, None], plan.imputer.numbers, rtol=1e-6, atol=0).any()
