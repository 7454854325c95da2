"""User edits of a model's clusters. No edit relabels a row of another cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.limits import MAX_NAME_LENGTH
from mixclust_spark.model.alignment import Alignment
from mixclust_spark.model.clustering import Clustering
from mixclust_spark.model.fitted import FittedModel

_MAX_LISTED_IDS = 30
_EDITED_REASON = "They were then edited by hand."


def rename_clusters(fitted: FittedModel, names: Mapping[int, str | None]) -> FittedModel:
    if not isinstance(names, Mapping):
        raise MixClustError(f"rename takes a dict such as {{0: 'Loyal'}}; got {names!r}.")
    requested = {
        validate_cluster_id(fitted, id_): _validate_name(id_, name) for id_, name in names.items()
    }
    remaining_names = {
        id_: name for id_, name in (fitted.clustering.names | requested).items() if name
    }
    clustering, ids_by_name = replace(fitted.clustering, names=remaining_names), dict[str, int]()
    for id_ in sorted(clustering.ids.tolist()):
        name = clustering.get_name(id_)
        if (first_id := ids_by_name.setdefault(name.strip().casefold(), id_)) != id_:
            raise MixClustError(
                f"Clusters {first_id} and {id_} would both have the name {name!r}. Choose another "
                "name, or merge them."
            )
    return replace(fitted, clustering=clustering)


def merge_clusters(fitted: FittedModel, requested_ids: Sequence[Any]) -> FittedModel:
    ids, clustering = (
        sorted({validate_cluster_id(fitted, id_) for id_ in requested_ids}),
        fitted.clustering,
    )
    if len(ids) < 2:
        raise MixClustError("merge takes two or more different cluster ids, as in merge(2, 5).")
    sizes = dict(zip(clustering.ids.tolist(), fitted.sizes.tolist(), strict=True))
    total_size, merged_size = sum(sizes.values()), sum(sizes[id_] for id_ in ids)
    if merged_size / total_size > fitted.settings.get_max_cluster_share(total_size) + 1e-9:
        raise MixClustError(
            f"The merged cluster would have {merged_size:,.0f} rows, which exceeds maxClusterSize="
            f"{fitted.settings.maxClusterSize:,}. Merge smaller ones, or fit with a higher bound."
        )
    survivor, *removed_ids = by_size = sorted(
        ids, key=lambda id_: -round(sizes[id_] / max(sizes.values()), 12)
    )

    def map_ids(old_ids: np.ndarray) -> np.ndarray:
        return np.where(np.isin(old_ids, removed_ids), survivor, old_ids).astype(np.int32)

    remaining_ids = clustering.ids[~np.isin(clustering.ids, removed_ids)]
    merge_matrix = map_ids(clustering.ids)[:, None] == remaining_ids
    part_sizes, corrections = merge_matrix.T * fitted.sizes, clustering.corrections
    names = {id_: name for id_, name in clustering.names.items() if id_ not in ids}
    if named_ids := [id_ for id_ in by_size if id_ in clustering.names]:
        names[survivor] = clustering.names[named_ids[0]]
    edited = {id_: count for id_, count in clustering.edited.items() if id_ not in ids}
    merged = replace(
        clustering,
        assigner=clustering.assigner.with_clusters(map_ids(clustering.assigner.clusters)),
        ids=remaining_ids,
        membership=clustering.membership @ merge_matrix,
        corrections=None
        if corrections is None
        else part_sizes @ corrections / part_sizes.sum(1)[:, None],
        names=names,
        edited=edited | {survivor: sum(clustering.edited.get(id_, 1) for id_ in ids)},
    )
    moved_share = sum(sizes[id_] for id_ in removed_ids) / sum(sizes.values())
    return record_edit(fitted, merged, moved_share, merges={survivor: tuple(ids)})


def record_edit(
    fitted: FittedModel,
    clustering: Clustering,
    moved_share: float,
    splits: dict[int, tuple[int, ...]] | None = None,
    merges: dict[int, tuple[int, ...]] | None = None,
) -> FittedModel:
    reason = (
        clustering.selection_reason
        if _EDITED_REASON in clustering.selection_reason
        else f"{clustering.selection_reason} {_EDITED_REASON}"
    )
    return replace(
        fitted,
        clustering=replace(clustering, selection_reason=reason),
        next_id=max(fitted.next_id, int(clustering.ids.max()) + 1),
        alignment=Alignment.from_ids(
            moved_share, clustering.ids, fitted.clustering.ids, splits or {}, merges or {}
        ),
    )


def validate_cluster_id(fitted: FittedModel, id_: Any) -> int:
    ids = sorted(fitted.clustering.ids.tolist())
    if isinstance(id_, bool) or not isinstance(id_, Integral) or id_ not in ids:
        id_list = ", ".join(map(str, ids[:_MAX_LISTED_IDS])) + ", ..." * (
            len(ids) > _MAX_LISTED_IDS
        )
        displayed_id = int(id_) if isinstance(id_, np.integer) else id_
        raise MixClustError(
            f"There is no cluster with the id {displayed_id!r}. The ids are: {id_list}."
        )
    return int(id_)


def _validate_name(id_: Any, name: Any) -> str | None:
    if name is None:
        return None
    is_text = isinstance(name, str) and not any("\ud800" <= c <= "\udfff" for c in name)
    if not is_text or not name.strip() or len(name) > MAX_NAME_LENGTH:
        raise MixClustError(
            f"The name of cluster {id_} must be a string of 1 to {MAX_NAME_LENGTH} characters, or "
            f"None to remove the name; got {name!r:.60}."
        )
    return str(name)
