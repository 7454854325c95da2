"""The schema of the model format, and the page that describes it."""

import dataclasses
import json
import math
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixclust_spark import MixClust
from mixclust_spark.io.saving import codec, schema
from mixclust_spark.io.saving.serializers import ListOf, OneOf, Record, Value
from mixclust_spark.model.fitted import FittedModel
from tests.workflows.customers import make_customers

# These are the same in every saved model.
UNSAVED = {("Field", "declared_levels"), ("Ordinal", "origin"), ("ArrayElement", "origin")}
UNSAVED |= {("ColumnPlan", "unread"), ("Tag", "as_text")}
UNSAVED |= {("DerivedColumn", "origin"), ("DerivedColumn", "unknown_codes")}


def iter_records(serializer=schema.MODEL, ancestors=()):
    if isinstance(serializer, OneOf):
        inner = (
            ()
            if serializer in ancestors
            else map(serializer.make_record_serializer, serializer.registry)
        )
    elif isinstance(serializer, Record):
        yield serializer
        inner = (part for _, part in serializer.keys.values())
    else:
        inner = [serializer.item] if isinstance(serializer, ListOf) else []
    for part in inner:
        yield from iter_records(part, (*ancestors, serializer))


def test_every_attribute_is_saved():
    for record in iter_records():
        cls = record.build
        names = getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)]
        unsaved = set(names) - {attribute for attribute, _ in record.keys.values()}
        assert {(cls.__name__, name) for name in unsaved} <= UNSAVED


def test_the_docs_name_every_key_and_kind():
    page = (Path(__file__).parents[2] / "docs/model-format.md").read_text(encoding="utf-8")
    keys = {key for record in iter_records() if record is not schema.PARAMS for key in record.keys}
    assert {*keys, *schema.KINDS, *schema.COMPOSITES, *schema.ASSIGNERS} - set(
        re.findall(r"`(\w+)`", page)
    ) == set()


def test_a_missing_key_takes_its_default_and_an_unknown_one_is_refused():
    model = (
        MixClust(k=2, maxSummaries=20).fit(make_customers({0: 30, 1: 20}))._with_provenance(a=[1])
    )
    document, arrays = codec.encode_record(model._fitted)
    del document["model"]["outlier_rate"]
    loaded = codec.decode_record(
        json.loads(json.dumps(document)), arrays, codec.FORMAT_VERSION, FittedModel
    )
    assert (loaded.outlier_rate, loaded.provenance) == (None, {"a": [1]})
    document["model"]["distance"]["__class__"] = "Path"
    with pytest.raises(KeyError, match="__class__"):
        codec.decode_record(document, arrays, codec.FORMAT_VERSION, FittedModel)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just(math.inf),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_plain_values_round_trip_through_strict_json(value):
    text = json.dumps(Value(list).to_json(value, {}, ""), allow_nan=False)
    assert repr(Value(list).from_json(json.loads(text), {})) == repr(value)
