"""A table with every kind of column, in which three groups differ."""

import numpy as np
import pyarrow as pa

GENRES = [["drama", "it's", "war"], ["comedy", "kids", "${x}"], ["horror", "crime", "sci-fi"]]
CITIES = np.array([(40.7, -74.0), (-17.0, 180.0), (35.7, 139.7)])
PARAMS = {"relativeCols": ["bread", "wine", "fish", "tea", "rice"], "missingValues": {"age": [-1]}}


def make_all_kinds_table(row_count=600, seed=0, null_rate=0.03):
    random = np.random.default_rng(seed)
    group = random.integers(0, 3, row_count)

    def add_nulls(values, type_=None):
        null_mask = random.random(row_count) < null_rate
        return pa.array(
            [None if is_null else v for is_null, v in zip(null_mask, values, strict=True)], type_
        )

    def draw_tag_sets():
        return [random.permutation(GENRES[g])[: random.integers(4)].tolist() for g in group]

    coordinates = CITIES[group] + random.normal(0, 0.5, (row_count, 2))
    vectors = np.eye(3, 20)[group] @ np.random.default_rng(0).normal(size=(20, 20))
    baskets = random.gamma(3 + 12 * np.eye(3, 5)[group]) * random.lognormal(3, 1, (row_count, 1))
    columns = {
        "genres": add_nulls(draw_tag_sets(), pa.list_(pa.string())),
        "likes": add_nulls(map(" | ".join, draw_tag_sets())),
        "hour": add_nulls(
            (np.round(8 * group + random.normal(0, 1.2, row_count)) % 24).astype(int)
        ),
        "wind_dir": add_nulls((120 * group + random.normal(0, 25, row_count)) % 360),
        "home_lat": add_nulls(coordinates[:, 0]),
        "home_lon": add_nulls((coordinates[:, 1] + 180) % 360 - 180),
        "vector": add_nulls((vectors + random.normal(size=(row_count, 20))).tolist()),
        "age": np.where(
            random.random(row_count) < 0.1, -1, random.normal(30 + 9 * group, 6).round()
        ),
        **{
            name: add_nulls(baskets[:, i].round(2)) for i, name in enumerate(PARAMS["relativeCols"])
        },
    }
    return pa.table(columns), group
