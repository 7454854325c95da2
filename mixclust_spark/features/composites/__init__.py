"""Columns that are read together. A new kind is a `Composite`, and a line in `COMPOSITES`."""

from mixclust_spark.features.columns.part import Composite
from mixclust_spark.features.composites.block import ColumnBlock
from mixclust_spark.features.composites.geo_point import GeoPoint
from mixclust_spark.features.composites.relative import RelativeGroup

# By the name that a saved model gives them.
COMPOSITES: dict[str, type[Composite]] = {
    "place": GeoPoint,
    "relative": RelativeGroup,
    "block": ColumnBlock,
}
