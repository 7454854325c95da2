"""Another level of a model's merge tree, so that coarser and finer clusters nest."""

from dataclasses import replace

from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.hierarchy import Hierarchy
from mixclust_spark.model.settings import Settings


def cut_hierarchy(fitted: FittedModel, settings: Settings) -> FittedModel | None:
    """Return the level that `settings.k` selects, or None if the method has to run again."""
    previous, current = fitted.settings, fitted.clustering
    changes = set(settings.list_clustering_changes(previous))
    if settings.method not in ("auto", "mixture") or changes - {"k"}:
        return None
    # The fit chose its level from real rows, which is better evidence than the summaries.
    is_chosen_level = not (previous.k or current.edited or fitted.alignment)
    if settings.k is None and not is_chosen_level:
        return None
    clustering = Hierarchy(fitted).cut_at(settings.k) if settings.k else replace(current, names={})
    if clustering is None:
        return None
    result = replace(
        fitted,
        settings=settings,
        clustering=clustering,
        next_id=len(clustering.ids),
        alignment=None,
        stored_baseline_weights=None,
    )
    total = result.sizes.sum()
    shares = result.sizes / total
    low, high = settings.get_min_cluster_share(total), settings.get_max_cluster_share(total)
    return result if low - 1e-9 <= shares.min() and shares.max() <= high + 1e-9 else None
