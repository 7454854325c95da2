"""A released model reads its columns as it did, even where a new fit would read them otherwise.

The models in released_models/ were fitted on fitted.parquet by the release that wrote format 2,
and are never written again. They cluster on two points in time, an integer key, a guessed code of
999, tags, and cycles and a coordinate pair that were guessed from column names. expected.parquet
has that release's labels and outlier scores for fitted, later, unseen and out-of-range rows.
"""

import pickle
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from mixclust_spark import MixClustError, MixClustWarning
from mixclust_spark.api.model import MixClustModel
from mixclust_spark.api.persistence import unpickle
from mixclust_spark.backends.table import as_table
from mixclust_spark.io.saving import codec

DIRECTORY = Path(__file__).with_name("released_models")
MODEL_NAMES = ["auto", "nearest_summary"]
EXPECTED = pd.read_parquet(DIRECTORY / "expected.parquet")
FITTED_ROWS = pd.read_parquet(DIRECTORY / "fitted.parquet")


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_labels_and_outlier_scores_are_unchanged(name, tmp_path):
    released = MixClustModel.load(DIRECTORY / name)
    released.save(tmp_path)
    for model in (released, MixClustModel.load(tmp_path), pickle.loads(pickle.dumps(released))):
        actual = model.transform(EXPECTED)
        assert list(actual["prediction"]) == list(EXPECTED[name])
        assert list(actual["score"]) == pytest.approx(list(EXPECTED[f"{name}_score"]), abs=1e-5)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_sql_and_predict_give_the_released_labels(name):
    model = MixClustModel.load(DIRECTORY / name)
    with duckdb.connect() as connection:
        connection.register("customers", EXPECTED)
        actual = connection.sql(model.toSQL("customers")).df()
    assert list(actual["prediction"]) == list(EXPECTED[name])
    assert [model.predict(row) for row in EXPECTED.to_dict("records")] == list(EXPECTED[name])


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_refit_keeps_the_clusters_and_columns(name):
    model = MixClustModel.load(DIRECTORY / name)
    refitted = model.refit(FITTED_ROWS)
    assert refitted.alignment.kept == (0, 1, 2)
    assert refitted.inputKinds == model.inputKinds
    assert refitted.drift(FITTED_ROWS).column_shift < 0.05


def test_as_of_is_refused_for_points_in_time():
    model = MixClustModel.load(DIRECTORY / "auto")
    assert model.getAsOf() is None
    with pytest.raises(MixClustError, match="fitted without asOf"):
        model.transform(EXPECTED, {"asOf": "2024-03-01"})


def test_a_batch_checksum_in_the_uid_is_migrated():
    batch = FITTED_ROWS[:50]
    uid = f"MixClustModel_with_{as_table(batch).compute_checksum() % 2**64:016x}"
    document, arrays = codec.encode_record(MixClustModel.load(DIRECTORY / "auto")._to_record())
    model = unpickle("MixClustModel", False, uid, document, arrays, version=2)
    with pytest.warns(MixClustWarning, match="not added again"):
        assert model.update(batch).clusterSizes == model.clusterSizes
