"""Migrate a document of format 1, which release 0.1.0 wrote, to format 2."""

from typing import Any

from mixclust_spark.io.saving.serializers import ARRAY_TAG, FLOAT_TAG


def upgrade_document(document: dict[str, Any]) -> dict[str, Any]:
    old = _remove_type_tags(document)
    old.get("settings", old)["weightsAreCounts"] = True  # format 1 treated all weights as counts
    if document["$"] == "Settings":
        return {"estimator": old}
    old["plan"]["columns"] = list(map(_upgrade_column, old["plan"]["columns"]))
    _rename_keys(old["plan"], fillers="imputer")
    _rename_keys(old["metric"], offsets="level_offsets", gaps="level_gaps")
    _rename_keys(old["summaries"], shares="level_shares")
    clusters = _rename_keys(old["clustering"], why="choice")
    clusters["assigner"] = _upgrade_assigner(**clusters.pop("rule"))
    clusters["mean_corrections"] = clusters["diagnostics"].pop("shifts", None)
    _rename_keys(old, settings="params", metric="distance", clustering="clusters")
    return {"model": _rename_keys(old, reach="absorption_cost", settled="weights_when_clustered")}


def _remove_type_tags(value: Any) -> Any:
    """Remove the key "$", under which format 1 stored each object's Python type."""
    if isinstance(value, list):
        return list(map(_remove_type_tags, value))
    if not isinstance(value, dict):
        return value
    match value["$"]:
        case "array" | "float" as tag:
            return {ARRAY_TAG if tag == "array" else FLOAT_TAG: value["value"]}
        case "tuple":
            return _remove_type_tags(value["value"])
        case "dict":
            return {str(key): _remove_type_tags(item) for key, item in value["value"]}
    return {key: _remove_type_tags(item) for key, item in value.items() if key != "$"}


def _upgrade_column(old: dict[str, Any]) -> dict[str, Any]:
    field = {key: old["field"][key] for key in ("path", "kind")} | {
        "type": old["field"]["type_name"]
    }
    column = {key: old[key] for key in ("reason", "weight", "missing_share")}
    column |= {"field": field, "unlisted_share": old["other_share"]}
    if old["reason"].endswith("in columnWeights"):
        column["emphasis"] = old["weight"]
    if old["scale"]:
        column["scale"] = _rename_keys(old["scale"], curved="arcsinh")
    if old["role"] != "number":
        return column | {
            "kind": old["role"],
            "match_as_text": old["as_text"],
            "levels": old["levels"],
        }
    if old["element"]:
        position, length = old["element"]
        return column | {"kind": "array_element", "position": position, "length": length}
    return column | {
        "kind": "time" if field["kind"] == "time" else "number",
        "origin": old["origin"],
    }


def _upgrade_assigner(clusters: Any, components: dict[str, Any] | None) -> dict[str, Any]:
    if components is None:
        return {"kind": "nearest_summary", "clusters": clusters}
    return {
        "kind": "gaussian_mixture",
        "clusters": clusters,
        **_rename_keys(components, axes="whitening"),
    }


def _rename_keys(record: dict[str, Any], **new_keys: str) -> dict[str, Any]:
    for old, new in new_keys.items():
        record[new] = record.pop(old)
    return record
