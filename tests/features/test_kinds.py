"""Tags, cycles, places, blocks and relative columns, and codes for unknown."""

import calendar
import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

import mixclust_spark
from mixclust_spark import MixClust, MixClustError
from mixclust_spark.features.tag_sets import TAG_SEPARATOR, join_tag_lists
from mixclust_spark.merge.methods import METHODS
from tests.features.kinds import PARAMS, make_all_kinds_table
from tests.frames import get_reasons, get_roles, in_pandas, predict_labels

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROWS = 900
GROUP = np.arange(ROWS) % 3


def draw_normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=(ROWS, *shape))


def with_noise(**columns):
    return pd.DataFrame({**columns, "a": draw_normal(90) + 0.5 * GROUP, "b": draw_normal(91)})


def compute_ari(frame, truth=GROUP, **params):
    return adjusted_rand_score(truth, predict_labels(MixClust(**params).fit(frame), frame))


def read_raw_cells(model, frame):
    values = {name: pa.array(frame[name], from_pandas=True) for name in frame}
    return model._fitted.plan.to_raw(values)


def make_tag_lists(words=5, size=(2, 4), group=GROUP):
    random = np.random.default_rng(0)
    picks = (random.permutation(words)[: random.integers(*size)] for _ in group)
    return [
        [f"w{g * words + index}" for index in pick] for g, pick in zip(group, picks, strict=True)
    ]


@pytest.fixture(scope="module")
def fitted():
    table, group = make_all_kinds_table()
    frame = in_pandas(table)
    return frame, group, MixClust(**PARAMS).fit(frame)


def test_the_plan_has_a_row_for_each_thing_and_says_how_to_overrule_it(fitted):
    frame, _, model = fitted
    expected = {"genres": "tags", "likes": "tags", "hour": "cycle", "wind_dir": "cycle"}
    expected |= {"home_lat": "place", "home_lon": "place", "vector": "block", "age": "number"}
    assert get_roles(model) == expected | dict.fromkeys(PARAMS["relativeCols"], "share")
    assert set(model.inputKinds) == set(model.drift(frame).columns["column"]) == set(frame)
    guessed = ["likes", "hour", "wind_dir", "home_lat", "vector"]
    assert all("plainCols" in get_reasons(model)[name] for name in guessed)
    plain = get_roles(MixClust(k=1, plainCols=guessed, categoricalCols=["genres"]).fit(frame))
    assert {plain[name] for name in ("hour", "home_lat", "home_lon", "vector[19]")} == {"number"}
    assert plain["likes"] == plain["genres"] == "category"


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_every_kind(fitted, method):
    frame, group, _ = fitted
    assert compute_ari(frame, group, k=3, method=method, **PARAMS) > 0.98


@pytest.mark.parametrize("distance", ["summary", "dominance", "cooccurrence"])
def test_every_distance_accepts_every_kind(fitted, distance):
    frame, group, _ = fitted
    assert compute_ari(frame, group, k=3, method="ppa_fusion", distance=distance, **PARAMS) > 0.9


def test_all_kinds_survive_saving_updating_and_aligning(fitted, tmp_path):
    frame, _, model = fitted
    model.save(tmp_path)
    loaded, tonight = mixclust_spark.load(tmp_path), in_pandas(make_all_kinds_table(seed=1)[0])
    pd.testing.assert_frame_equal(loaded.explain(frame), model.explain(frame))
    pd.testing.assert_frame_equal(loaded.columnPlan, model.columnPlan)
    assert np.array_equal(
        predict_labels(loaded.update(tonight), frame), predict_labels(model, frame)
    )
    aligned = MixClust(**PARAMS).fit(tonight).alignTo(loaded)
    assert np.mean(predict_labels(aligned, frame) == predict_labels(model, frame)) > 0.99


def test_spark_gives_the_same_cells_and_rules_that_hold(fitted, in_spark):
    frame, _, model = fitted
    on_spark = in_spark(make_all_kinds_table()[0])
    spark_model = MixClust(**PARAMS, outlierCol="score").fit(on_spark)
    assert np.array_equal(spark_model._fitted.summaries.means, model._fitted.summaries.means)
    scored = spark_model.transform(on_spark).toArrow()
    assert np.array_equal(scored["prediction"], predict_labels(model, frame))
    assert np.array_equal(scored["score"], spark_model.transform(frame)["score"])
    for columns in (["genres", "hour"], ["likes", "wind_dir"], PARAMS["relativeCols"]):
        part = MixClust(k=3, relativeCols=columns * ("tea" in columns)).fit(frame[columns])
        actual, sizes = part.rules(frame), np.bincount(predict_labels(part, frame))
        taken = on_spark.selectExpr(*(f"count_if({rule})" for rule in actual["rule"])).first()
        assert list(taken) == pytest.approx(list(sizes * actual["recall"] / actual["precision"]))


def test_profiles_use_the_units_of_each_kind(fitted):
    frame, _, model = fitted
    profile = model.profile(frame)
    night = profile[profile["hour"] == "23:00 to 02:00"].iloc[0]
    assert set(night["genres"].split(", ")) == {"drama", "it's", "war"}
    assert (night["home_lat"], night["home_lon"]) == pytest.approx((40.7, -74), abs=0.1)
    assert night["bread"] == pytest.approx(15 / 27, abs=0.03)
    for columns, phrase in [
        (["hour", "age"], "hour 23:00 to 02:00"),
        (["genres", "age"], "often tagged horror"),
        (["home_lat", "home_lon"], "near 40.7 N, 74.0 W"),
    ]:
        assert phrase in " ".join(MixClust(k=3).fit(frame[columns]).profile()["description"])


def test_a_missing_set_is_named_once_among_a_rows_unusual_columns(fitted):
    frame, _, model = fitted
    lines = model.explain(frame[frame["genres"].isna()])["unusualColumns"]
    assert set(lines.str.count("genres missing")) == {1}


def test_drift_sees_new_tags_and_missing_coordinates(fitted):
    frame, _, model = fitted
    changed = frame.assign(likes="drama|polka", home_lat=np.nan)
    columns = model.drift(changed).columns.set_index("column")
    assert columns.loc["likes", "unseen_rate"] == columns.loc["home_lon", "null_rate"] == 1
    assert columns.loc["genres", "unseen_rate"] == 0


@pytest.mark.parametrize("pack", [list, set, "|".join, "; ".join, ",".join, str])
def test_tags_are_found_in_arrays_and_in_separated_text(pack):
    assert compute_ari(with_noise(words=list(map(pack, make_tag_lists())))) == 1


def test_the_order_repeats_and_letter_case_of_tags_do_not_matter():
    lists = make_tag_lists()
    others = [[*(tag.upper() for tag in tags[::-1]), tags[0], None] for tags in lists]
    frame = with_noise(words=lists[:450] + others[450:])
    model = MixClust().fit(frame)
    assert "a set of 15 tags" in get_reasons(model)["words"]
    assert np.array_equal(
        *(predict_labels(model, frame.assign(words=variant)) for variant in (lists, others))
    )


@given(st.lists(st.none() | st.lists(st.none() | st.text("abé", max_size=2), max_size=4)))
def test_an_array_of_strings_is_read_as_its_sorted_set(lists):
    expected = [x if x is None else TAG_SEPARATOR.join(sorted(set(x) - {None})) for x in lists]
    assert (
        join_tag_lists(pa.array([["z"], *lists], pa.list_(pa.string()))[1:]).to_pylist() == expected
    )


def test_rows_with_no_tags_are_labelled_whatever_type_they_come_in():
    frame = with_noise(words=make_tag_lists())
    model, few = MixClust().fit(frame), frame[:2]
    typed = predict_labels(model, frame[:3].assign(words=[[], None, ["w0"]]))[:2]
    assert np.array_equal(predict_labels(model, few.assign(words=[[], None])), typed)


def test_sets_of_one_size_make_no_clusters_of_their_own():
    assert MixClust().fit(with_noise(words=make_tag_lists(10, (3, 4), 0 * GROUP))).numClusters == 1


def test_the_vocabulary_is_bounded_and_lists_no_rare_tag():
    lists = [[f"w{index % 300}", f"w{index * 7 % 300}", f"rare{index}"] for index in range(ROWS)]
    model = MixClust(k=1).fit(with_noise(words=lists))
    assert "the commonest 255 are kept" in get_reasons(model)["words"]
    assert not any("rare" in column.name for column in model._fitted.plan.columns)


@pytest.mark.parametrize(
    "texts",
    [
        [
            f"Well, order {index} came late, and the box was {index % 7} times dented"
            for index in range(ROWS)
        ],
        [["Leeds, UK", "York, UK", "Lyon, FR", "Nice, FR"][index % 4] for index in range(ROWS)],
        [f"{index % 5 + 1},{index % 4}00,{index % 3}00" for index in range(ROWS)],
        [f"u{index % 30}@example.org;u{index % 29}@example.org" for index in range(ROWS)],
    ],
)
@pytest.mark.filterwarnings("ignore::mixclust_spark.MixClustWarning")
def test_prose_addresses_numerals_and_people_are_no_tags(texts):
    assert get_roles(MixClust(k=1).fit(with_noise(note=texts)))["note"] != "tags"


MONTHS = np.array(calendar.month_abbr[1:])
TURNS = (GROUP / 3 + 0.04 * draw_normal(1)) % 1


@pytest.mark.parametrize(
    ("name", "values", "params"),
    [
        ("pickupHour", 24 * TURNS, {}),
        ("month", (12 * TURNS).astype(int) + 1, {}),
        ("birth_month", MONTHS[(12 * TURNS).astype(int)], {}),
        ("heading", 2 * np.pi * TURNS - np.pi, {}),
        ("phase", 1000 * TURNS + 1000 * (np.arange(ROWS) % 5), {"cyclicCols": {"phase": 1000}}),
        ("at", pd.to_datetime(TURNS + np.arange(ROWS), unit="D"), {"cyclicCols": {"at": 86400}}),
    ],
)
def test_a_group_across_the_end_of_a_cycle_is_not_split(name, values, params):
    assert compute_ari(with_noise(**{name: values}), **params) > 0.97


@pytest.mark.parametrize(
    ("name", "top"),
    [("hours_worked", 24), ("wage_per_hour", 24), ("tenure_month", 12), ("hour", 60), ("dow", 2)],
)
def test_a_cycle_needs_both_the_name_and_the_values(name, top):
    assert (
        get_roles(MixClust(k=1).fit(with_noise(**{name: np.arange(ROWS) % top})))[name] == "number"
    )


def test_the_map_keeps_distances_across_the_date_line_and_the_pole():
    for middle in ((-17, 180), (88, 0)):
        degrees = (middle + 0.5 * draw_normal(2, 2) * [1, 1 + 100 * (middle[0] > 80)])[:50]
        frame = pd.DataFrame({"lat": degrees[:, 0], "lng": (degrees[:, 1] + 180) % 360 - 180})
        offsets = read_raw_cells(MixClust(k=1).fit(frame), frame)
        actual = np.linalg.norm(offsets[:, None] - offsets, axis=2)
        assert actual == pytest.approx(6371 * haversine_distances(np.radians(degrees)), rel=2e-3)


def test_a_latitude_of_200_is_refused_if_named_and_makes_no_place_if_not():
    frame = with_noise(lat=40 + draw_normal(3), lon=draw_normal(4))
    broken = frame.assign(lat=frame["lat"].mask(frame.index == 5, 200))
    estimator = MixClust(k=2, geoCols=[("lat", "lon")])
    for call in (estimator.fit, estimator.fit(frame).transform):
        with pytest.raises(MixClustError, match="latitude of 200 is in column 'lat'"):
            call(broken)
    assert get_roles(MixClust(k=2).fit(broken))["lat"] == "number"
    assert get_roles(estimator.setMissingValues({"lat": 200}).fit(broken))["lat"] == "place"


@pytest.mark.parametrize("form", ["vector", "numbers", "answers"])
def test_a_block_and_a_price_both_affect_the_labels(form):
    topic, tier = np.arange(ROWS) % 2, np.arange(ROWS) // 2 % 2
    values = 1.5 * topic[:, None] + draw_normal(5, 40)
    wide = pd.DataFrame(np.where(values > 0.7, "yes", "no") if form == "answers" else values)
    frame = pd.DataFrame({"q": list(values)}) if form == "vector" else wide.add_prefix("q")
    groups = None if form == "vector" else {"survey": list(frame)}
    frame = frame.assign(price=10 * tier + draw_normal(6))
    assert compute_ari(frame, 2 * topic + tier, columnGroups=groups) > 0.98
    weights = {"q" if form == "vector" else "survey": 3}
    assert compute_ari(frame, topic, k=2, columnGroups=groups, columnWeights=weights) > 0.98


def test_shares_and_ratings_are_taken_within_the_row():
    amounts = pd.DataFrame({"a": [1, 30, 0, 500], "b": [3, 10, 0, None], "c": [4, 60, 0, 1500]})
    cells = read_raw_cells(MixClust(k=1, relativeCols=list("abc")).fit(amounts), amounts)
    shares = [[0.125, 0.375, 0.5], [0.3, 0.1, 0.6], [np.nan] * 3, [0.25, np.nan, 0.75]]
    np.testing.assert_allclose(cells, shares)
    words = pd.DataFrame({"a": ["no", "yes", "yes"], "b": ["yes", "maybe", "yes"]})
    scale = dict.fromkeys("ab", ("no", "maybe", "yes"))
    cells = read_raw_cells(
        MixClust(k=1, relativeCols=["a", "b"], ordinalCols=scale).fit(words), words
    )
    assert cells.tolist() == [[-1, 1], [0.5, -0.5], [0, 0]]


def test_relative_columns_are_suggested_and_never_used_by_default():
    mixes = np.random.default_rng(7).gamma(3 + 12 * np.eye(3, 8)[GROUP])
    frame = pd.DataFrame(mixes * np.exp(5 + 1.5 * draw_normal(8, 1))).add_prefix("p")
    model = MixClust(k=3).fit(frame)
    assert set(get_roles(model).values()) == {"number"}
    assert "relativeCols" in get_reasons(model)["p0"]
    assert compute_ari(frame, relativeCols=list(frame)) > 0.95
    assert "relativeCols" not in get_reasons(MixClust(k=1).fit(pd.DataFrame(mixes)))["0"]


def test_codes_for_unknown_count_as_nulls(frame_factory):
    day, gap = dt.datetime(2020, 1, 1), np.arange(60) % 10 == 0
    columns = {
        "n": ([float(index) for index in range(60)], -1.0),
        "single": (np.arange(60, dtype=np.float32) ** 2, np.float32(-9.9)),
        "text": (["a", "b", "c"] * 20, "n/k"),
        "when": (
            [day + dt.timedelta(index * 7 % 60) for index in range(60)],
            dt.datetime(1900, 1, 1),
        ),
        "pair": ([[index % 7, index % 4] for index in range(60)], [-1, -1]),
    }
    coded, nulled = (
        frame_factory({n: pa.array([fill(c) if g else v for g, v in zip(gap, x, strict=True)])
              for n, (x, c) in columns.items()})
        for fill in (lambda code: code, lambda code: None)
    )  # fmt: skip
    codes = {"n": -1, "single": [-9.9], "text": "n/k", "when": ["1900-01-01"], "pair": ["-1"]}
    model = MixClust(k=2, missingValues=codes).fit(coded)
    assert np.array_equal(predict_labels(model, coded), predict_labels(model, nulled))
    rates = model.drift(coded).columns[["fitted_null_rate", "null_rate"]]
    assert rates.to_numpy() == pytest.approx(0.1)


@pytest.mark.parametrize("code", [999, -9999, 99999])
def test_a_guessed_code_counts_in_exact_figures(code):
    frame = with_noise(size=np.where(GROUP, draw_normal(9), code))
    model = MixClust(k=1).fit(frame)
    assert f"a spike at {code}, which may be a code" in get_reasons(model)["size"]
    assert model.profile(frame)["size"].item() == pytest.approx(frame["size"].mean())
    assert model.drift(frame).columns["null_rate"].max() == 0
    assert (
        "missing" not in get_reasons(MixClust(k=1, missingValues={"size": []}).fit(frame))["size"]
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"cyclicCols": {"hour": 0}}, r"cyclicCols\['hour'\] must be a period above 0"),
        ({"cyclicCols": {"likes": 7}}, "not all English weekdays"),
        ({"cyclicCols": {"hour": 24}, "relativeCols": ["HOUR", "age"]}, "both cyclicCols and rel"),
        ({"tagCols": ["likes"], "categoricalCols": ["likes"]}, "both categoricalCols and tagCols"),
        ({"tagCols": ["age"]}, "takes only arrays of strings"),
        ({"geoCols": [["home_lat"]]}, "takes pairs"),
        ({"geoCols": [["home_lon", "home_lat"]]}, "check the order in geoCols"),
        ({"relativeCols": ["tea"]}, "two or more"),
        ({"columnGroups": {"g": ["tea", "nope"]}}, "columnGroups names 'nope'"),
        ({"columnGroups": {"g": ["tea", "rice"]}, "columnWeights": {"tea": 2}}, "part of 'g'"),
        ({"missingValues": {"nope": [1]}}, "missingValues names 'nope'"),
    ],
)
def test_a_bad_option_is_named(fitted, params, message):
    with pytest.raises(MixClustError, match=message):
        MixClust(k=2, **params).fit(fitted[0])
