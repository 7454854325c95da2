import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from mixclust_spark import MixClust, MixClustError, MixClustWarning, load
from mixclust_spark.events import fitting
from tests.events.logs import END, make_orders
from tests.export.conftest import postgres

__all__ = ["postgres"]

ORDERS = make_orders()


def fit_log(frame, **params):
    return MixClust(**{"entityCol": "customer", "timeCol": "time", **params}).fit(frame)


def make_order_lines():
    """Three lines for each order, with refunds and a time zone."""
    lines = pd.concat([ORDERS, ORDERS, ORDERS], ignore_index=True)
    lines.loc[::20, "amount"] *= -1
    return lines.assign(time=lines["time"].dt.tz_localize("UTC").dt.tz_convert("America/Chicago"))


def assert_same_rows(actual, expected):
    actual = actual.sort_values("customer", ignore_index=True)
    pd.testing.assert_frame_equal(actual, expected[actual.columns], check_dtype=False)


@pytest.fixture(scope="module")
def model():
    return fit_log(ORDERS, outcomeCols=["churned"])


@pytest.fixture(scope="module")
def line_model():
    return fit_log(make_order_lines())


def test_transform_gives_each_entity_its_features_and_segment(model):
    actual, groups = model.transform(ORDERS).set_index("customer"), ORDERS.groupby("customer")
    ages = (ORDERS["time"].max() - groups["time"].agg(["max", "min"])) / pd.Timedelta(days=1)
    assert adjusted_rand_score(actual.index % 2, actual["prediction"]) == 1
    assert actual["event_count"].tolist() == groups.size().tolist()
    np.testing.assert_allclose(actual[["recency_days", "tenure_days"]], ages, atol=1e-4)
    np.testing.assert_allclose(actual["amount_total"], groups["amount"].sum())
    toy_shares = ORDERS["department"].eq("toys").groupby(ORDERS["customer"]).mean()
    np.testing.assert_allclose(actual["department_toys_share"], toy_shares, atol=1e-4)
    assert actual["region"].tolist() == groups["region"].first().tolist()
    assert "order_id" not in model.inputKinds


def test_row_order_frame_type_and_saving_change_nothing(model, tmp_path):
    shuffled = ORDERS.sample(frac=1, random_state=0)
    fit_log(pl.from_pandas(shuffled), outcomeCols=["churned"]).save(tmp_path / "model")
    actual = load(tmp_path / "model").transform(shuffled)
    pd.testing.assert_frame_equal(actual, model.transform(ORDERS), check_exact=True)


def test_events_after_as_of_have_no_effect():
    as_of = END - pd.Timedelta(days=100)
    past = ORDERS[ORDERS["time"] <= as_of]
    expected = fit_log(past, asOf=as_of).transform(past)
    pd.testing.assert_frame_equal(fit_log(ORDERS, asOf=as_of).transform(ORDERS), expected)


def test_refit_advances_the_default_as_of(model):
    later = ORDERS.assign(time=ORDERS["time"] + pd.Timedelta(days=28))
    with pytest.warns(MixClustWarning, match="Set asOf"):
        model.transform(later)
    assert_same_rows(model.refit(later).transform(later), model.transform(ORDERS))


def test_events_with_no_entity_are_counted():
    orders = ORDERS.assign(customer=ORDERS["customer"].mask(ORDERS.index < 7))
    with pytest.warns(MixClustWarning, match="7 events have no customer"):
        plan = fit_log(orders).columnPlan.set_index("column")
    assert "7 events have none" in plan.loc["customer", "reason"]


def test_descriptions_and_drift_take_events_or_entities(model):
    profile = model.profile(ORDERS)
    assert sorted(profile["churned"].round(2)) == [0, 0.2]
    assert model.profile(model.transform(ORDERS), "prediction")["rows"].tolist() == [150, 150]
    assert model.rules(ORDERS)["precision"].min() > 0.95
    shifts = model.drift(ORDERS.assign(amount=5 * ORDERS["amount"])).columns.set_index("column")
    assert shifts["distribution_shift"].idxmax() == "amount_typical"


def test_the_spread_of_a_mix_does_not_depend_on_the_event_count():
    rng = np.random.default_rng(0)
    customers = np.repeat(np.arange(800), np.tile([4, 100], 400))
    is_toy = rng.random(len(customers)) < rng.beta(4, 4, 800)[customers]
    answers = pd.DataFrame({"customer": customers, "kind": np.where(is_toy, "toy", "book")})
    mix = fit_log(answers, timeCol=None, k=1).transform(answers).filter(like="_vs_").squeeze()
    assert mix[::2].std() / mix[1::2].std() == pytest.approx(1, abs=0.15)


def test_tastes_among_thousands_of_products_are_found_and_rare_ones_are_not_stored():
    rng = np.random.default_rng(0)
    customers = np.repeat(np.arange(900), 40)
    families = np.where(rng.random(len(customers)) < 0.7, customers, rng.permutation(customers)) % 3
    products = [f"p{code}" for code in 700 * families + rng.integers(0, 700, len(customers))]
    orders = pd.DataFrame({"customer": customers, "product": products})
    orders.loc[:30, "product"] = "rare"
    fitted = fit_log(orders, timeCol=None)
    assert adjusted_rand_score(np.arange(900) % 3, fitted.transform(orders)["prediction"]) > 0.95
    assert "rare" not in fitted.toSQL("orders")


def test_a_fit_on_a_sample_of_entities_estimates_all_of_them(monkeypatch):
    monkeypatch.setattr(fitting, "_MAX_FITTED_ENTITIES", 150)
    sampled = fit_log(ORDERS, k=2).refit(ORDERS)
    assert sum(sampled.clusterSizes.values()) == pytest.approx(300, rel=0.2)
    assert sampled.getWeightCol() is None
    assert len(sampled.transform(ORDERS)) == 300


def test_options_name_columns_of_the_log_or_features():
    fitted = fit_log(ORDERS, inputCols=["amount"], excludeCols=["tenure_days"], k=2)
    plan = fitted.columnPlan.set_index("column")
    assert set(fitted.inputKinds) == {"customer", "time", "amount"}
    assert plan.loc[["amount_typical", "tenure_days"], "role"].tolist() == ["number", "left out"]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"timeCol": "amount"}, "Cast it to a date"),
        ({"entityCol": "client"}, "entityCol names 'client'"),
        ({"excludeCols": ["amuont"]}, "Did you mean 'amount'"),
        ({"outcomeCols": ["amount"]}, "varies within an entity"),
        ({"asOf": "2001-01-01"}, "no usable event"),
    ],
)
def test_invalid_options_are_refused(params, message):
    with pytest.raises(MixClustError, match=message):
        fit_log(ORDERS, **params)


def test_an_outcome_that_is_set_later_must_have_one_value_for_each_entity(model):
    with pytest.raises(MixClustError, match="varies within an entity"):
        model.copy({"outcomeCols": ["order_id"]}).profile(ORDERS)


def test_align_to_aggregates_the_log_for_each_model(model):
    aligned = fit_log(ORDERS, inputCols=["amount"], k=2).alignTo(model, ORDERS)
    assert aligned.transform(ORDERS)["prediction"].equals(model.transform(ORDERS)["prediction"])


def test_update_points_to_refit(model):
    with pytest.raises(MixClustError, match="Call refit"):
        model.update(ORDERS)


def test_order_lines_count_as_active_days(line_model):
    lines = make_order_lines()
    days = (lines["time"].max() - lines["time"]).dt.days
    expected = days.groupby(lines["customer"]).nunique()
    assert line_model.transform(lines)["active_days"].tolist() == expected.tolist()


def test_duckdb_labels_raw_events(line_model):
    lines = make_order_lines()
    with duckdb.connect() as connection:
        connection.register("lines", lines)
        actual = connection.sql(line_model.toSQL("lines")).df()
    assert_same_rows(actual, line_model.transform(lines))


def test_postgres_labels_raw_events(line_model, postgres):
    lines = make_order_lines()
    postgres.execute(
        "CREATE TEMP TABLE lines (customer int, time timestamptz, order_id int, amount numeric, "
        "department text, region text, churned boolean)"
    )
    with postgres.cursor().copy("COPY lines FROM STDIN (FORMAT csv)") as copy:
        copy.write(lines.to_csv(header=False, index=False))
    cursor = postgres.execute(line_model.toSQL("lines", "postgres"))
    actual = pd.DataFrame(cursor.fetchall(), columns=[c.name for c in cursor.description])
    assert_same_rows(actual, line_model.transform(lines))


def test_spark_gives_the_same_model_and_labels_in_one_shuffle(line_model, spark, tmp_path):
    lines = make_order_lines()
    lines.to_parquet(tmp_path / "lines", coerce_timestamps="us")
    frame, expected = spark.read.parquet(str(tmp_path / "lines")), line_model.transform(lines)
    assert_same_rows(line_model.transform(frame).toArrow().to_pandas(), expected)
    frame.createOrReplaceTempView("event_lines")
    query = line_model.toSQL("event_lines", "spark")
    assert_same_rows(spark.sql(query).toArrow().to_pandas(), expected)
    assert spark.sql(f"EXPLAIN {query}").first()[0].count("Exchange hashpartitioning") == 1

    ORDERS.to_parquet(tmp_path / "orders", coerce_timestamps="us")
    orders = spark.read.parquet(str(tmp_path / "orders"))
    spark_model = fit_log(orders.repartition(3))
    assert_same_rows(spark_model.transform(ORDERS), fit_log(ORDERS).transform(ORDERS))
    migration = spark_model.computeMigration(orders.where("customer > 9"), orders)
    assert migration.loc["arrived"].tolist() == [5, 5, 0]
    with pytest.raises(MixClustError, match="Write the stream to a table"):
        spark_model.transform(spark.readStream.schema(orders.schema).parquet(str(tmp_path)))
