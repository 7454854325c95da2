"""People who repeat, as in an orders table, reach neither the model nor the report."""

import numpy as np
import pandas as pd
import pytest

from mixclust_spark import MixClust, MixClustError

RANDOM = np.random.default_rng(0)
REPEATS = {
    "tiny": np.arange(24) // 3,
    "three each": np.arange(900) // 3,
    "geometric": np.repeat(np.arange(400), RANDOM.geometric(0.25, 400)),
    "a few hold most rows": np.repeat(np.arange(300), 600 // np.arange(1, 301)),
    "forty each": np.arange(2000) // 40,
    "beyond the sample": np.arange(120_000) // 4,
}


def fit(**columns):
    frame = pd.DataFrame(columns)
    return MixClust(k=1, maxSummaries=10).fit(frame.assign(x=RANDOM.random(len(frame))))


def format_texts(form, ids):
    return [form.format(id_) for id_ in ids.tolist()]


@pytest.mark.parametrize("case", REPEATS)
def test_emails_names_and_phones_are_left_out(case):
    person_ids = REPEATS[case]
    model = fit(
        a=format_texts("user{}@example.com", person_ids),
        b=format_texts("+44 20 7946 {:04}", person_ids),
        c=format_texts("(212) 555-{:04}", person_ids % 10_000),
        customerName=format_texts("Ada Smith{}", person_ids),
        phone=2_125_550_000 + 7 * person_ids,
    )
    assert list(model.inputKinds) == ["x"]


@pytest.mark.parametrize("case", ["three each", "geometric", "beyond the sample"])
def test_counts_alone_identify_a_key_even_beside_a_placeholder(case):
    names = format_texts("Ada Smith{}", REPEATS[case])
    assert list(fit(a=names + ["guest"] * 3 * len(names)).inputKinds) == ["x"]


@pytest.mark.parametrize("person_ids", [REPEATS["a few hold most rows"], np.arange(3000) // 12])
def test_towns_and_products_stay(person_ids):
    model = fit(
        town=format_texts("Town {}", person_ids),
        product_name=format_texts("Blue mug {}", person_ids),
    )
    assert set(model.inputKinds) == {"town", "product_name", "x"}


def test_the_rarest_values_of_a_large_category_are_not_listed():
    person_ids = REPEATS["a few hold most rows"]
    model = fit(a=format_texts("v{}", person_ids))
    (column,) = model._fitted.plan.categories
    assert set(column.levels) == set(
        format_texts("v{}", np.flatnonzero(np.bincount(person_ids) >= 5))
    )


def test_personal_values_are_used_only_when_asked_for():
    frame = pd.DataFrame({"email": format_texts("user{}@example.com", REPEATS["tiny"])})
    with pytest.raises(MixClustError, match="'email': a key") as error:
        MixClust().fit(frame)
    assert "@" not in str(error.value)
    assert MixClust(k=1, categoricalCols=["email"]).fit(frame).inputKinds == {"email": "text"}
