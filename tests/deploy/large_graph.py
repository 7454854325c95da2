"""`large_graph.py URL`: communities over a channel that refuses messages above 300 kB.

The edges take 256 kB and the labels 192 kB, so that no message may hold two of either.
"""

import json
import os
import sys

import numpy as np
import pyarrow as pa
from pyspark.sql.connect.client import DefaultChannelBuilder
from pyspark.sql.connect.session import SparkSession

from mixclust_spark.graph import communities as engine

os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
channel = DefaultChannelBuilder(sys.argv[1], [("grpc.max_send_message_length", 300_000)])
spark = SparkSession.builder.channelBuilder(channel).getOrCreate()
# As on Spark 4.0, where a local table of up to 64 MB travels in the plan, uncompressed.
spark.conf.set("spark.sql.session.localRelationCacheThreshold", 64 << 20)
spark.conf.set("spark.connect.session.planCompression.threshold", -1)
engine.COARSENING_ITERATIONS = engine.REFINEMENT_ITERATIONS = 2

# 4,000 triangles, each with an edge to another.
corners = 3 * np.arange(4_000)
src = np.concatenate([corners, corners + 1, corners + 2, corners])
dst = np.concatenate([corners + 1, corners + 2, corners, np.roll(corners, 1)])
result = engine.communities(
    spark.createDataFrame(pa.table({"src": src, "dst": dst})), maxDriverEdges=8_000
)
views = [table.name for table in spark.catalog.listTables() if table.isTemporary]
print(json.dumps([result.union(result).count() // 2, result.modularity, len(views)]))
