import pandas as pd
from sklearn.metrics import adjusted_rand_score

from tests.features.kinds import make_all_kinds_table


def test_every_kind_of_column_is_named_by_a_flag_and_read_again_from_a_file(mixclust):
    table, group = make_all_kinds_table()
    frame = table.drop_columns(["genres", "vector"]).to_pandas()
    frame = frame.rename(columns={"home_lat": "y", "home_lon": "x", "wind_dir": "wind"})
    frame["age"] = frame["age"].astype(object).mask(frame.index % 50 == 0, "refused")
    frame.assign(size=frame["tea"] * 2, bulk=frame["rice"] * 3).to_csv("rows.csv", index=False)
    result = mixclust(
        "fit rows.csv --output a.csv --model m --record r.json --tags likes --cyclic wind=360 "
        "--geo y,x --relative bread,wine,fish --relative tea,rice --column-group both=size,bulk "
        "--plain hour --missing-values age=-1,refused"
    )
    roles = {row["column"]: row["role"] for row in result.record["columns"]}
    expected = {"likes": "tags", "wind": "cycle", "x": "place", "tea": "share", "both": "block"}
    assert roles.items() >= (expected | {"hour": "number", "age": "number"}).items()
    mixclust("assign rows.csv --output b.csv --model m")
    fitted, assigned = pd.read_csv("a.csv"), pd.read_csv("b.csv")
    pd.testing.assert_frame_equal(fitted, assigned)
    assert adjusted_rand_score(group, fitted["prediction"]) > 0.9
    assert {"refused", "-1.0"} <= set(fitted["age"])
