"""The serializers that `schema` composes. Each converts a value to strict JSON, and back."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from enum import Enum
from itertools import pairwise
from typing import Any

import numpy as np

type Arrays = dict[str, np.ndarray]  # stored outside the JSON, keyed by their path in it

ARRAY_TAG, FLOAT_TAG = "$array", "$float"


class Value:
    """Numbers, texts and arrays, and any sequences and text-keyed dicts of them."""

    def __init__(self, sequence: type = tuple) -> None:
        self.sequence = sequence

    def to_json(self, value: Any, arrays: Arrays, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path] = value
            return {ARRAY_TAG: path}
        if isinstance(value, Mapping):
            return {
                str(key): self.to_json(item, arrays, f"{path}.{key}") for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [
                self.to_json(item, arrays, f"{path}.{index}") for index, item in enumerate(value)
            ]
        value = value.item() if isinstance(value, np.generic) else value
        return (
            {FLOAT_TAG: str(value)}
            if isinstance(value, float) and not math.isfinite(value)
            else value
        )

    def from_json(self, saved: Any, arrays: Arrays) -> Any:
        if isinstance(saved, list):
            return self.sequence(self.from_json(item, arrays) for item in saved)
        if not isinstance(saved, dict):
            return saved
        if len(saved) == 1 and isinstance(text := saved.get(ARRAY_TAG, saved.get(FLOAT_TAG)), str):
            return arrays[text] if ARRAY_TAG in saved else float(text)
        return {key: self.from_json(item, arrays) for key, item in saved.items()}


class EnumMember(Value):
    """A member of `enum`, saved by its name in lower case."""

    def __init__(self, enum: type[Enum]) -> None:
        self.enum = enum

    def to_json(self, value: Any, arrays: Arrays, path: str) -> Any:
        return value.name.lower()

    def from_json(self, saved: Any, arrays: Arrays) -> Any:
        return self.enum[saved.upper()]


class IntegerKeyedDict(Value):
    """A dict whose keys are integers, which JSON writes as text."""

    def from_json(self, saved: Any, arrays: Arrays) -> Any:
        return {int(key): Value().from_json(item, arrays) for key, item in saved.items()}


class Record(Value):
    """An object. Each key maps to its attribute's name, or to (name, serializer).

    A key that a saved model lacks leaves the attribute at its default. An unknown one is refused.
    """

    def __init__(self, build: Callable[..., Any], /, **keys: str | tuple[str, Value]) -> None:
        self.build = build
        self.keys = {
            key: (target, Value()) if isinstance(target, str) else target
            for key, target in keys.items()
        }

    def to_json(self, value: Any, arrays: Arrays, path: str) -> Any:
        saved = {}
        for key, (attribute, serializer) in self.keys.items():
            attribute_value = getattr(value, attribute)
            saved[key] = (
                None
                if attribute_value is None
                else serializer.to_json(attribute_value, arrays, f"{path}.{key}")
            )
        return saved

    def from_json(self, saved: Any, arrays: Arrays) -> Any:
        attributes = {}
        for key, attribute_value in saved.items():
            attribute, serializer = self.keys[key]
            attributes[attribute] = (
                None if attribute_value is None else serializer.from_json(attribute_value, arrays)
            )
        return self.build(**attributes)


class ListOf(Value):
    def __init__(self, item: Value) -> None:
        self.item = item

    def to_json(self, value: Any, arrays: Arrays, path: str) -> Any:
        return [
            self.item.to_json(item, arrays, f"{path}.{index}") for index, item in enumerate(value)
        ]

    def from_json(self, saved: Any, arrays: Arrays) -> Any:
        return tuple(self.item.from_json(item, arrays) for item in saved)


class DeduplicatedList(ListOf):
    """A list of dataclasses. Of adjacent items that share `attribute`, only the first stores it."""

    def __init__(self, item: Value, attribute: str) -> None:
        self.item, self.attribute = item, attribute

    def to_json(self, value: Any, arrays: Arrays, path: str) -> Any:
        items = list(value)
        for index, (previous, item) in enumerate(pairwise(value), 1):
            attribute_value = getattr(item, self.attribute, None)
            if attribute_value is not None and attribute_value is getattr(
                previous, self.attribute, None
            ):
                items[index] = replace(item, **{self.attribute: None})
        return super().to_json(items, arrays, path)

    def from_json(self, saved: Any, arrays: Arrays) -> Any:
        items = list(super().from_json(saved, arrays))
        for index, item in enumerate(items):
            if getattr(item, self.attribute, False) is None:
                items[index] = replace(
                    item, **{self.attribute: getattr(items[index - 1], self.attribute)}
                )
        return tuple(items)


class OneOf(Value):
    """An object whose `kind` is a name in a registry. It adds its class's `saved_as` keys."""

    def __init__(
        self, registry: Mapping[str, Any], serializers: Mapping[str, Value], /, **keys: str
    ) -> None:
        """`serializers` covers the attributes that are not a plain `Value`."""
        self.registry, self.serializers, self.common = registry, serializers, keys

    def make_record_serializer(self, kind: str) -> Record:
        keys = {**self.common, **self.registry[kind].saved_as}
        keys_with_serializers = {
            key: (name, self.serializers.get(name, Value())) for key, name in keys.items()
        }
        return Record(self.registry[kind], **keys_with_serializers)

    def to_json(self, value: Any, arrays: Arrays, path: str) -> Any:
        kind = {cls: name for name, cls in self.registry.items()}[type(value)]
        return {"kind": kind, **self.make_record_serializer(kind).to_json(value, arrays, path)}

    def from_json(self, saved: Any, arrays: Arrays) -> Any:
        record_keys = {
            key: attribute_value for key, attribute_value in saved.items() if key != "kind"
        }
        return self.make_record_serializer(saved["kind"]).from_json(record_keys, arrays)
