import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustWarning

NAMES = ["age", "region", "height", "gender", "age_in_months"]


@pytest.fixture(scope="module")
def frame(shoppers):
    random, is_spender = np.random.default_rng(2), shoppers["label"].to_numpy() == 2
    age = random.normal(35 + 20 * is_spender, 8)
    return shoppers.assign(
        age=age,
        age_in_months=12 * age,
        region=np.where(random.random(600) < 0.2 + 0.7 * is_spender, "coast", "inland"),
        height=random.normal(170, 9, 600),
        gender=random.choice(["f", "m"], 600),
    )


@pytest.fixture(scope="module")
def model(frame):
    return MixClust(k=3, describeCols=NAMES, maxSummaries=60).fit(frame)


def test_described_columns_have_the_figures_of_a_group_by(model, frame):
    assert not set(NAMES) & set(model.inputKinds)
    profile, groups = model.profile(frame), model.transform(frame).groupby("prediction")
    np.testing.assert_allclose(profile[["age", "height"]], groups[["age", "height"]].mean())
    assert list(profile["region"]) == ["inland", "inland", "coast"]
    assert profile.loc[2, "region share"] == (groups.get_group(2)["region"] == "coast").mean()
    pd.testing.assert_frame_equal(model.profile(frame[::-1]), profile)


def test_only_differences_are_shown_and_only_once(model, frame):
    descriptions = model.profile(frame)["description"]
    extra = descriptions[2].partition("; also ")[2]
    assert "region = coast" in extra
    assert extra.count("age") == 1
    assert not descriptions.str.contains("height|gender").any()
    page = model.report(df=frame)
    assert "No clear difference between the clusters: height, gender." in page
    assert "Not clustered on, but different here" in page


def test_an_unusable_column_gives_a_warning(model, frame):
    with pytest.warns(MixClustWarning, match="'age' of describeCols .* no such column"):
        assert "region" in model.profile(frame.drop(columns="age"))
    with pytest.warns(MixClustWarning, match="'age' of describeCols .* all null"):
        assert "age" not in model.copy({"describeCols": ["age"]}).profile(frame.assign(age=np.nan))


def test_rare_and_personal_values_are_not_named(model, frame):
    contacts = np.where(frame["label"] == 2, "ada@example.com", frame.index.astype(str) + " Elm St")
    model = model.copy({"describeCols": ["contact", "spend"]})
    text = model.profile(frame.assign(contact=contacts)).to_csv()
    assert "example.com" not in text
    assert "Elm" not in text
