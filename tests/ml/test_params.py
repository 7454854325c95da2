import pytest

from mixclust_spark import MixClust, MixClustError
from tests.workflows.customers import make_customers

ROWS = make_customers({0: 60, 1: 40, 2: 20})


def test_accessors_chain_and_none_restores_the_default():
    estimator = MixClust(k=3).setMaxSummaries(50).setExcludeCols(("plan",))
    assert (estimator.getK(), estimator.getMaxSummaries()) == (3, 50)
    assert estimator.getExcludeCols() == ["plan"]
    assert estimator.setK(None).getK() is None
    assert MixClust().getSeed() == 0


def test_bad_params_fail_when_they_are_set():
    with pytest.raises(MixClustError, match="no param 'clusters'"):
        MixClust(clusters=3)
    with pytest.raises(MixClustError, match="k must be between"):
        MixClust().setK(0)


def test_a_param_map_applies_to_one_call():
    estimator = MixClust(k=3)
    two, three = estimator.fit(ROWS, [{estimator.k: 2}, {}])
    assert (two.numClusters, two.getK(), three.numClusters, estimator.getK()) == (2, 2, 3, 3)
    assert "segment" in two.transform(ROWS, {two.predictionCol: "segment"})
    assert "prediction" in two.transform(ROWS)


def test_a_copy_is_independent():
    model = MixClust(k=2).fit(ROWS)
    assert "odd" in model.copy().setOutlierCol("odd").transform(ROWS)
    assert model.getOutlierCol() is None
