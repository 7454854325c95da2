"""Encode a model or an estimator as JSON and arrays. Decoding builds only `schema`'s classes."""

import io
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from mixclust_spark.io.saving import format1, format2
from mixclust_spark.io.saving.schema import DOCUMENTS
from mixclust_spark.io.saving.serializers import Arrays

FORMAT_VERSION = 3


def encode_record(record: Any) -> tuple[Any, dict[str, bytes]]:
    (key, serializer), arrays = DOCUMENTS[type(record)], dict[str, np.ndarray]()
    document = {key: serializer.to_json(record, arrays, key)}
    return document, {name: _compress_array(array) for name, array in arrays.items()}


def contains_record_type(document: Any, version: int, record_type: type) -> bool:
    return DOCUMENTS[record_type][0] in _upgrade_document(document, version)


def decode_record(
    document: Any, arrays: Mapping[str, bytes], version: int, record_type: type, uid: str = ""
) -> Any:
    key, serializer = DOCUMENTS[record_type]
    loaded_arrays: Arrays = {
        name: np.load(io.BytesIO(zlib.decompress(data)), allow_pickle=False)
        for name, data in arrays.items()
    }
    return serializer.from_json(_upgrade_document(document, version, uid)[key], loaded_arrays)


def _upgrade_document(document: Any, version: int, uid: str = "") -> dict[str, Any]:
    if version < 2:
        document = format1.upgrade_document(document)
    return format2.upgrade_document(document, uid) if version < 3 else document


def _compress_array(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return zlib.compress(buffer.getvalue(), 1)
