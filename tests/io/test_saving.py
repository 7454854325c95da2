"""Saving to local files, with no session."""

import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession

from mixclust_spark import MixClust, MixClustError, MixClustModel, ModelError
from mixclust_spark.io.saving import directory, stores
from mixclust_spark.io.saving.stores import LocalStore
from tests.workflows.customers import make_customers, predict_labels

ROWS = make_customers({0: 200, 1: 120, 2: 80})


@pytest.fixture(autouse=True)
def no_session(monkeypatch):
    monkeypatch.setattr(SparkSession, "active", lambda: None)


@pytest.fixture(scope="module")
def model():
    return MixClust(k=3, maxSummaries=50, outlierCol="score").fit(ROWS)


@pytest.fixture(scope="module")
def other():
    return MixClust(k=2, maxSummaries=50).fit(ROWS)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def find_part_file(path, name):
    (file,) = path.glob(f"generation-*/{name}/part-*")
    return file


def read_files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("method", ["mixture", "chameleon"])
def test_a_loaded_model_does_all_that_the_saved_one_did(method, tmp_path):
    model = MixClust(method=method, maxSummaries=80, outlierCol="score").fit(ROWS)
    model = model.alignTo(model).setPredictionCol("segment")
    model.save(tmp_path)
    loaded, new_rows = MixClustModel.load(tmp_path), make_customers({0: 50, 1: 50, 5: 50}, seed=1)
    assert (loaded.uid, loaded.alignment) == (model.uid, model.alignment)
    assert (loaded.choice, loaded.kScores) == (model.choice, model.kScores)
    pd.testing.assert_frame_equal(loaded.columnPlan, model.columnPlan)
    for change in (
        lambda candidate: candidate,
        lambda candidate: candidate.recluster(k=2),
        lambda candidate: candidate.update(new_rows),
    ):
        outputs = change(loaded).transform(new_rows), change(model).transform(new_rows)
        pd.testing.assert_frame_equal(*outputs, check_exact=True)
        assert all("segment" in output for output in outputs)


def test_special_names_and_values_survive(tmp_path):
    frame = pd.DataFrame(
        {
            "$": ["a\nb", "\u2028é", "", None] * 10,
            "a.b`c": [2**62 + index for index in range(4)] * 10,
            "size": ["S", "M", "L", "L"] * 10,
            "vector": [[1.0, 2.0], [3.0, 1.0], [9.0, 9.0], [9.0, 8.0]] * 10,
        }
    )
    model = MixClust(k=3, ordinalCols={"size": ["S", "M", "L"]}, columnWeights={"$": 2}).fit(frame)
    model.save(tmp_path)
    loaded = MixClustModel.load(tmp_path)
    assert loaded._fitted.plan.columns == model._fitted.plan.columns
    assert list(predict_labels(loaded, frame)) == list(predict_labels(model, frame))


def test_an_estimator_keeps_its_params(tmp_path):
    estimator = MixClust(k=4, ordinalCols={"size": ["S", "M"]}, method="chameleon", seed=-3)
    estimator.save(tmp_path)
    loaded = MixClust.load(tmp_path)
    assert (loaded.uid, loaded._settings) == (estimator.uid, estimator._settings)
    with pytest.raises(ModelError, match="holds a saved MixClust, not a MixClustModel"):
        MixClustModel.load(tmp_path)


def test_nothing_is_replaced_without_overwrite(saved, other):
    before = read_files(saved)
    with pytest.raises(MixClustError, match="already holds"):
        other.save(saved)
    assert read_files(saved) == before


def test_overwriting_leaves_one_generation_and_the_users_own_files(saved, other):
    (saved / "notes.txt").write_text("mine")
    other.write().overwrite().save(f"file://{saved}")
    assert MixClustModel.load(saved).numClusters == 2
    assert len(list(saved.glob("generation-*"))) == 1
    assert (saved / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("thesis.docx", "words"),
        ("_delta_log/0.json", "{}"),
        ("metadata/part-00000", '{"class": "org.apache.spark.ml.clustering.KMeansModel"}'),
        ("metadata/part-00000", "[1]"),
        ("older/metadata/part-00000", '{"class": "mixclust_spark.MixClustModel"}'),
    ],
)
def test_what_is_not_a_model_is_never_replaced(model, tmp_path, name, text):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(MixClustError, match="never replaced"):
            model.write().overwrite().save(path)
        with pytest.raises(ModelError):
            MixClustModel.load(path)
    assert read_files(tmp_path) == {tmp_path / name: text.encode()}


class SimulatedKill(BaseException):
    pass


def kill_at_write(monkeypatch, number):
    """Make write `number`, counted from 0, die and leave only its draft."""
    writes, write = iter(range(99)), stores.write_atomically

    def write_or_die(target, content):
        if next(writes) == number:
            target.parent.mkdir(parents=True, exist_ok=True)
            (draft := target.with_name(f".{target.name}.mixclust-1")).mkdir()
            (draft / "new").write_bytes(content[: len(content) // 2])
            raise SimulatedKill
        write(target, content)

    monkeypatch.setattr(stores, "write_atomically", write_or_die)


@pytest.mark.parametrize("number", range(2))
def test_a_save_that_dies_leaves_the_earlier_model(saved, model, other, monkeypatch, number):
    kill_at_write(monkeypatch, number)
    with pytest.raises(SimulatedKill):
        other.write().overwrite().save(saved)
    assert list(predict_labels(MixClustModel.load(saved), ROWS)) == list(
        predict_labels(model, ROWS)
    )
    other.write().overwrite().save(saved)
    assert MixClustModel.load(saved).numClusters == 2


@pytest.mark.parametrize("number", range(3))
def test_a_first_save_that_dies_can_be_retried(model, tmp_path, monkeypatch, number):
    kill_at_write(monkeypatch, number)
    with pytest.raises(SimulatedKill):
        model.save(tmp_path)
    with pytest.raises(ModelError, match=r"incomplete|no saved"):
        MixClustModel.load(tmp_path)
    model.save(tmp_path)
    assert MixClustModel.load(tmp_path).numClusters == 3


def test_the_newest_generation_counts_if_the_old_one_was_not_removed(saved, other, monkeypatch):
    monkeypatch.setattr(LocalStore, "remove_directory", lambda *_: None)
    other.write().overwrite().save(saved)
    assert MixClustModel.load(saved).numClusters == 2
    shutil.rmtree(max(saved.glob("generation-*")) / "arrays")
    with pytest.raises(ModelError, match="damaged"):  # the older generation must not load silently
        MixClustModel.load(saved)


def test_a_load_during_a_save_gets_the_new_model(saved, other, monkeypatch):
    read = LocalStore.read_parts

    def read_after_concurrent_save(store, *directories):
        monkeypatch.setattr(LocalStore, "read_parts", read)
        other.write().overwrite().save(saved)
        return read(store, *directories)

    monkeypatch.setattr(LocalStore, "read_parts", read_after_concurrent_save)
    assert MixClustModel.load(saved).numClusters == 2


def test_a_listing_that_misses_every_generation_is_repeated(saved, monkeypatch):
    misses, list_directories = [set(), set()], LocalStore.list_directories
    monkeypatch.setattr(
        LocalStore,
        "list_directories",
        lambda *arguments: misses.pop() if misses else list_directories(*arguments),
    )
    assert MixClustModel.load(saved).numClusters == 3


def test_of_two_saves_over_one_generation_the_later_is_discarded(saved, model, other):
    model_directory = directory.ModelDirectory(saved, "MixClustModel")
    first, second = (
        model_directory.prepare_save(
            candidate.uid, candidate._current_fit, True, model_directory.get_latest_generation()
        )
        for candidate in (other, model)
    )
    model_directory.commit_save(first)
    with pytest.raises(directory.ConflictError):
        model_directory.commit_save(second)
    assert MixClustModel.load(saved).numClusters == 2


@pytest.mark.parametrize("name", ["manifest", "arrays"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:2000] + bytes([data[2000] ^ 1]) + data[2001:],
    ],
    ids=["emptied", "truncated", "one bit"],
)
def test_damage_is_refused_by_name(saved, name, damage):
    file = find_part_file(saved, name)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ModelError, match="is damaged") as error:
        MixClustModel.load(saved)
    assert str(saved) in str(error.value)


def test_an_unknown_format_is_refused_by_name(saved):
    file = find_part_file(saved, "manifest")
    file.write_text(json.dumps({"format": 99}))
    with pytest.raises(ModelError, match="format 99, and this release reads formats up to"):
        MixClustModel.load(saved)


def test_a_record_of_an_unknown_type_is_not_constructed(saved):
    file = find_part_file(saved, "manifest")
    manifest = json.loads(file.read_text())
    manifest["content"]["record"]["model"]["clusters"]["assigner"]["kind"] = "Path"
    file.write_text(
        json.dumps(manifest | {"sha256": directory._compute_checksum(manifest["content"])})
    )
    with pytest.raises(ModelError, match=r"does not know \('Path'\)"):
        MixClustModel.load(saved)


def test_paths_that_cannot_be_used(model, tmp_path):
    with pytest.raises(ModelError, match="no saved MixClustModel at"):
        MixClustModel.load(tmp_path / "absent")
    with pytest.raises(MixClustError, match="only be reached through Spark"):
        model.save("elsewhere://models/one")
    with pytest.raises(MixClustError, match="path is empty"):
        model.save("")
    (tmp_path / "file").touch()
    with pytest.raises(MixClustError, match="Cannot save to"):
        model.save(tmp_path / "file" / "model")


def test_the_files_are_strict_json_and_parquet(saved):
    manifest = json.loads(find_part_file(saved, "manifest").read_text(), parse_constant=pytest.fail)
    names = pq.read_table(find_part_file(saved, "arrays"))["name"].to_pylist()
    assert names == list(manifest["content"]["arrays"])
    assert "model.summaries.means" in names
