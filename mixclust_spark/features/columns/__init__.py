"""The kinds of column. A new kind is a subclass of `base.Column`, and a line in `KINDS`."""

from mixclust_spark.features.columns.age import Age
from mixclust_spark.features.columns.array import ArrayElement
from mixclust_spark.features.columns.base import Column
from mixclust_spark.features.columns.category import Category
from mixclust_spark.features.columns.cycle import Cycle
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.columns.ordinal import Ordinal
from mixclust_spark.features.columns.part import DerivedColumn
from mixclust_spark.features.columns.tags import Tag
from mixclust_spark.features.columns.time import Time

# By the name that a saved model gives them. The first kind that detects a field takes it.
KINDS: dict[str, type[Column]] = {
    "array_element": ArrayElement,
    "ordinal": Ordinal,
    "cycle": Cycle,
    "tag": Tag,
    "category": Category,
    "age": Age,
    "time": Time,
    "number": Number,
    "part": DerivedColumn,
}
