"""Net-agglomerative modularity (Jin and Liu 2011) on the summary graph."""

from mixclust_spark.merge.graph import build_summary_graph, choose_neighbour_count
from mixclust_spark.merge.interface import ClusteringInput, ClusteringResult
from mixclust_spark.merge.methods.shared_steps import SHARED_OPTIONS, with_shared_steps
from mixclust_spark.merge.network import find_communities
from mixclust_spark.merge.options import MethodOption
from mixclust_spark.merge.validity import ValidityIndices

OPTIONS = {
    **SHARED_OPTIONS,
    "neighbours": MethodOption(int, 1, 1000),
    "resolution": MethodOption(float, 0.001, 1000),
}

_NEIGHBOURS, _FACTOR_NEIGHBOURS = 15, 40
# At resolution 1, modularity splits any large cluster of a nearest-neighbour graph.
_RESOLUTIONS = (1.0, 0.5, 0.2, 0.05)
_CUT_PENALTY = 6.0


@with_shared_steps
def merge(
    problem: ClusteringInput,
    k: int | None,
    neighbours: int | None = None,
    resolution: float | None = None,
) -> ClusteringResult:
    neighbours = neighbours or choose_neighbour_count(problem, _NEIGHBOURS, _FACTOR_NEIGHBOURS)
    graph = build_summary_graph(problem, neighbours, decay=1.0)
    validity, results = ValidityIndices(problem), {}
    for candidate in [resolution] if resolution else _RESOLUTIONS[:: 2 if k else 1]:
        labels, modularity = find_communities(graph, k, candidate, problem.seed)
        fitness = (0 if k else validity.score_cohesion(labels)) - _CUT_PENALTY * validity.score_cut(
            labels
        )
        results[fitness, candidate] = labels, modularity
    fitness, resolution = max(results)
    labels, modularity = results[fitness, resolution]
    reason = (
        f"At resolution {resolution:g}, the best partition found has {labels.max() + 1} "
        f"communities{', as asked,' if k else ''} and a modularity of {modularity:.3f}."
    )
    k_scores = {int(ids.max()) + 1: score for (score, _), (ids, _) in sorted(results.items())}
    return ClusteringResult(labels, reason, k_scores={} if k else k_scores)
