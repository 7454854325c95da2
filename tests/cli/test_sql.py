import duckdb
import pandas as pd


def test_the_printed_query_labels_as_the_fit_did(mixclust):
    mixclust("fit people.csv --output fitted.csv --model m")
    mixclust("rename --model m --overwrite --name 0=young")
    sql = mixclust("sql --model m --table people --name-col segment").out
    with duckdb.connect() as connection:
        connection.register("people", pd.read_csv("people.csv"))
        actual = connection.sql(sql).df()
    assert actual["prediction"].tolist() == pd.read_csv("fitted.csv")["prediction"].tolist()
    assert set(actual["segment"][actual["prediction"] == 0]) == {"young"}
    assert "one of duckdb" in mixclust("sql --model m --table t --dialect oracle", code=2).err
