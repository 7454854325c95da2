"""The writer and reader of `api`, as the types that `pyspark.ml` requires."""

from typing import Any

from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter

from mixclust_spark.api.persistence import Persistent, Reader, Writer
from mixclust_spark.ml.params import SparkParams


class SparkWriter(Writer, MLWriter):
    pass


class SparkReader(Reader, MLReader[Any]):
    pass


class SparkPersistent(Persistent, SparkParams, MLReadable[Any], MLWritable):
    _writer_type = SparkWriter
    _reader_type = SparkReader
