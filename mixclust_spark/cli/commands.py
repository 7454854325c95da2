"""The commands that write rows."""

from dataclasses import asdict
from typing import Any

from mixclust_spark.api.estimator import MixClust
from mixclust_spark.api.model import MixClustModel
from mixclust_spark.cli import model_commands, results
from mixclust_spark.cli.context import RunContext
from mixclust_spark.cli.hints import (
    build_fit_hints,
    build_model_hints,
    normalize_names,
    store_column_formats,
)
from mixclust_spark.cli.options import get_flag
from mixclust_spark.errors import MixClustError
from mixclust_spark.io.table import InputTable, quote_name
from mixclust_spark.io.text.options import ColumnHints
from mixclust_spark.model.settings import Settings
from mixclust_spark.progress import log, log_stage
from mixclust_spark.report.formatting import VERDICT_SENTENCES

_DEFAULT_ENDPOINTS = (("src", "dst"), ("source", "target"), ("from", "to"), ("column1", "column2"))


def run_fit(run: RunContext) -> None:
    previous = run.load_model("previous") if run.job.get("previous") else None
    if previous is None and run.job.thresholds:
        log.warning("With no --previous model, the thresholds have nothing to compare with.")
    inherits_params = previous is not None and not run.job.get("fresh")
    params = (asdict(previous._settings) if previous and inherits_params else {}) | run.job.settings
    estimator = MixClust(**params)
    settings = estimator._settings
    refit_source = (
        previous.copy(run.job.settings)
        if previous and inherits_params and _can_refit(previous, settings)
        else None
    )
    data = run.read_input(
        build_fit_hints(settings, previous)
        if refit_source is None
        else build_model_hints(refit_source)
    )
    _check_output_names(data, settings)
    if previous is not None:
        run.check_drift(previous._copy_as_of(estimator), data)

    if refit_source is None:
        model = estimator.fit(data.frame)
    else:
        model = refit_source.refit(data.frame, force=run.job.get("force", False))
    model = store_column_formats(model, data)
    run.record["columns"] = results.show_column_plan(run.display, model)
    run.record |= {"choice": model.choice, "verdict": model.verdict}
    run.display.print_line()
    run.display.print_line(model.choice)
    run.display.print_line(VERDICT_SENTENCES[model.verdict])
    if previous is not None:
        model = model.alignTo(previous, data.frame) if refit_source is None else model
        run.check_alignment(model)
    run.publish_results(model, data)


def _can_refit(previous: MixClustModel, settings: Settings) -> bool:
    """Return whether `settings` allow a refit. Raise if a fresh fit would drop edits."""
    changes = " and ".join(map(get_flag, settings.list_clustering_changes(previous._settings)))
    if changes and previous._fitted.clustering.edited:
        raise MixClustError(
            f"The previous model was fitted with another {changes}, and a fit with the new one "
            "would lose its merges and splits. Leave it out, or add --fresh to start again."
        )
    if changes:
        log.warning(f"The previous model has another {changes}, so the clusters are found afresh.")
    return not changes


def run_assign(run: RunContext) -> None:
    run.publish_results(*_load_model_and_input(run, "model"))


def run_update(run: RunContext) -> None:
    model, data = _load_model_and_input(run, "previous" if run.job.get("previous") else "model")
    updated = model.update(data.frame, force=run.job.get("force", False))
    # An empty file has no formats to remember.
    if updated._provenance.get("batches") != model._provenance.get("batches"):
        updated = store_column_formats(updated, data)
    run.check_alignment(updated)
    run.publish_results(updated, data)


def run_communities(run: RunContext) -> None:
    from mixclust_spark.graph import communities as graphs
    from mixclust_spark.merge.network.graph import validate_resolution

    job, weight_column = run.job, run.job.get("weight-col")
    resolution = validate_resolution(job.get("resolution", 1.0))
    named_endpoints = [name for name in (job.get("src"), job.get("dst")) if name]
    weight_columns = [weight_column] if weight_column else []
    default_names = [name for pair in _DEFAULT_ENDPOINTS for name in pair]
    kinds = dict.fromkeys(normalize_names(named_endpoints + default_names), "id") | dict.fromkeys(
        normalize_names(weight_columns), "number"
    )
    data = run.read_input(ColumnHints(kinds, only=()), allow_in_process=False)
    names = {name.lower() for name in data.names}
    src, dst = next(
        (pair for pair in _DEFAULT_ENDPOINTS if names >= set(pair)), _DEFAULT_ENDPOINTS[0]
    )
    endpoints = {"src": job.get("src", src), "dst": job.get("dst", dst)}
    for flag, name in (
        endpoints | ({"weight-col": weight_column} if weight_column else {})
    ).items():
        if name.lower() not in names:
            raise MixClustError(
                f"The edges have no column {name!r}. Name one with --{flag}: "
                f"{', '.join(data.names[:20])}."
            )
    edges = data.frame.select(*map(quote_name, [*endpoints.values(), *weight_columns])).toDF(
        *endpoints, *weight_columns
    )
    max_driver_edges = job.get("max-driver-edges", graphs.MAX_DRIVER_EDGES)
    vertices: Any = graphs.communities(
        edges, weight_column, resolution, job.get("seed", 0), maxDriverEdges=max_driver_edges
    )
    assert run.output is not None
    with log_stage("Labelling"):
        counts = run.output.write(vertices, "prediction")
    run.output.publish_staged()
    vertex_count = sum(counts.values())
    run.record |= {"rows": vertex_count, "modularity": vertices.modularity}
    run.record["clusters"] = [{"cluster": id_, "rows": rows} for id_, rows in counts.items()]
    header = ("Community", "Vertices", "Share")
    rows = ((id_, f"{size:,}", f"{size / vertex_count:.1%}") for id_, size in counts.items())
    run.display.print_table(header, rows, right_aligned=header)
    run.print_summary(
        f"{vertex_count:,} vertices in {len(counts):,} communities, "
        f"modularity {vertices.modularity:.4f}."
    )


COMMAND_HANDLERS = {
    "fit": run_fit,
    "assign": run_assign,
    "update": run_update,
    "communities": run_communities,
    **model_commands.MODEL_COMMAND_HANDLERS,
}


def _load_model_and_input(run: RunContext, option: str) -> tuple[MixClustModel, InputTable]:
    model = run.load_model(option).setParams(**run.job.settings)
    data = run.read_input(build_model_hints(model))
    _check_output_names(data, model._settings)
    run.check_drift(model, data)
    return model, data


def _check_output_names(data: InputTable, settings: Settings) -> None:
    """Refuse a name collision now, since labelling would detect it only after the fit."""
    input_names = {name.lower() for name in data.names}
    for param, name in settings.output_cols.items():
        if name.lower() in input_names:
            raise MixClustError(f"The input has a column {name!r}. Pass another name to {param}.")
