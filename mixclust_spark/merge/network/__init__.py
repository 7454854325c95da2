"""Net-agglomerative modularity clustering, for summary graphs and for input graphs.

Every function takes a symmetric scipy sparse matrix A of non-negative weights. A node's
degree is its row sum, so the diagonal counts once: a self-loop of weight w is stored as 2w, and a
node that represents a group holds the sum of A over that group. With K the degree of a community,

    Q = sum over communities of (sum of A inside it) / sum(A) - resolution * (K / sum(A))**2.

A graph without any weight has Q = 0.
"""

from mixclust_spark.merge.network.graph import compute_modularity
from mixclust_spark.merge.network.search import find_communities

__all__ = ["compute_modularity", "find_communities"]
