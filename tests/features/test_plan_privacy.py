"""No value in a column plan stands for fewer than five rows, or identifies a person."""

from itertools import product

import numpy as np
import pytest

from tests.features.plans import build_plan, get_role

ROW_COUNT = 600
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=ROW_COUNT)
GIVEN_NAMES = ["Anna", "Boris", "Fatima", "José", "Priya", "Oluwaseun", "Siobhán", "Wei"]
FAMILY_NAMES = ["Smith", "Novak", "Okafor", "Tanaka", "Müller", "O'Brien", "García", "Patel"]
PEOPLE = list(product(GIVEN_NAMES, FAMILY_NAMES))[::2]


def build_plan_with(name, distinct):
    return build_plan({"x": X, name: np.resize(distinct, ROW_COUNT)})


def append_luhn_digit(number):
    digits = list(map(int, str(number)))[::-1]
    return 10 * number + -(sum(2 * d - 9 * (d > 4) for d in digits[::2]) + sum(digits[1::2])) % 10


@pytest.mark.parametrize(
    "distinct",
    [
        [f"{given} {family}" for given, family in PEOPLE],
        [f"{family}, {given}".upper() for given, family in PEOPLE],
        [f"{given}.{family}".lower() for given, family in PEOPLE],
        [f"{given[0]}. {family}" for given, family in PEOPLE],
        ["Anna", "Boris", "David", "Emily", "Fatima", "Hannah", "Ivan", "Julia", "Omar"],
        ["王伟", "李娜", "张敏", "刘洋", "陈静"],
        ["Иванов Сергей", "Петрова Анна", "Смирнов Олег"],
        [f"5500-0000-{1000 + 37 * i}-{9000 - 53 * i}" for i in range(30)],
        [f"{100 + i}-{10 + i}-{1000 + 71 * i}" for i in range(30)],
        [f"QQ {10 + i} 34 56 C" for i in range(30)],
        [f"DE89 3704 0044 0532 01{10 + i} 00" for i in range(30)],
        [f"020 7946 0{100 + i}" for i in range(30)],
        [append_luhn_digit(411111111111000 + 7919 * i) for i in range(30)],
        [2_125_550_001 + 7919 * i for i in range(30)],
    ],
)
def test_personal_values_are_left_out_under_any_name(distinct):
    assert "personal" in build_plan_with("column", distinct).excluded["column"]


@pytest.mark.parametrize(
    "texts",
    [
        "Austin,Dallas,Houston,Denver,Charlotte,San Jose,Santa Clara,Seattle,Chicago,Miami",
        "black,white,brown,green,gray,rose,amber,olive,ruby,violet",
        "Smith Ltd,Novak GmbH,Anna Weber Inc,Rossi & Sons,Tanaka Corp,Siemens,Tesco,Boeing",
        "retail,wholesale,online,school,hospital,government,charity,hotel,airline,bank,farm",
        "Oak Table,Rose Gold Ring,Olive Oil,Cherry Jam,Blue Mug,Ginger Beer,Steel Pan",
        "10000-19999,20000-49999,50000-99999,100000-199999",
    ],
)
@pytest.mark.parametrize("name", ["column", "customer"])
def test_towns_products_companies_and_types_keep_every_level(name, texts):
    (column,) = build_plan_with(name, texts.split(",")).categories
    assert sorted(column.levels) == sorted(texts.split(","))


def test_personal_values_among_others_are_not_listed():
    shops = [f"shop{index}" for index in range(20)]
    (column,) = build_plan_with("source", [*shops, "ann@example.com", "123-45-6789"]).categories
    assert sorted(column.levels) == sorted(shops)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(("row_count", "is_listed"), [(99, True), (100, False)])
def test_rare_levels_and_tags_are_listed_only_in_small_tables(row_count, is_listed, named):
    texts = ["secret"] * 4 + ["a", "b", "c"] * 40
    columns = {"text": texts[:row_count], "tags": [[text] * 5 for text in texts[:row_count]]}
    plan = build_plan(columns, named=named)
    assert any("secret" in column.levels for column in plan.columns) == is_listed
    assert any("secret" in column.name for column in plan.columns) == is_listed


@pytest.mark.parametrize("scaling", ["auto", "minmax", "none", "standard"])
@pytest.mark.parametrize(
    "values",
    [
        np.exp(2 * X[:301]),
        X[:301],
        np.append(np.zeros(300), 912_345),
        np.append(np.full(300, 50.0), [7.25, 912_345]),
        np.append(X[:300], 999),
    ],
)
def test_no_scale_parameter_is_the_value_of_a_rare_row(values, scaling):
    plan = build_plan({"amount": values}, scaling)
    (column,), (distinct, counts) = plan.numbers, np.unique(values, return_counts=True)
    scale = column.scale
    stored = [
        scale.low,
        scale.high,
        scale.center,
        scale.center + scale.spread,
        *column.point_masses,
    ]
    stored += [value for indicator in plan.indicators for value in indicator.values]
    assert not np.isclose(distinct[counts < 5, None], stored, rtol=1e-9).any()


def test_a_column_with_four_values_is_left_out():
    plan = build_plan({"x": X, "bonus": np.where(np.arange(ROW_COUNT) < 4, X, np.nan)}, named=True)
    assert get_role(plan, "bonus") == "left out"
