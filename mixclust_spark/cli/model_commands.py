"""The commands that edit a saved model, or describe its clusters."""

import math
from dataclasses import replace

from mixclust_spark.api.model import MixClustModel
from mixclust_spark.api.report_file import write_report
from mixclust_spark.cli import results
from mixclust_spark.cli.context import RunContext
from mixclust_spark.cli.hints import build_model_hints, normalize_names
from mixclust_spark.cli.saved_model import SavedModel
from mixclust_spark.errors import MixClustError


def run_rename(run: RunContext) -> None:
    names = {
        _parse_cluster_id("name", id_): name or None for id_, name in run.job.get("name").items()
    }
    run.save_edited_model(_load_for_edit(run).rename(names))


def run_merge(run: RunContext) -> None:
    _save_edit(
        run,
        _load_for_edit(run).merge(
            *(_parse_cluster_id("clusters", id_) for id_ in run.job.get("clusters"))
        ),
    )


def run_split(run: RunContext) -> None:
    model = _load_for_edit(run)
    rows = run.read_input(build_model_hints(model)).frame
    _save_edit(run, model.split(run.job.get("cluster"), rows, run.job.get("parts", 2)))


def run_recluster(run: RunContext) -> None:
    run.save_edited_model(_load_for_edit(run).recluster(run.job.get("k")))


def run_hierarchy(run: RunContext) -> None:
    table = run.load_model("model").hierarchy.reset_index()
    run.record["hierarchy"] = results.to_records(table)
    clusters = [", ".join(map(str, ids)) for ids in table["clusters"]]
    # The root comes first, since a long table is truncated.
    shown = table.assign(rows=table["rows"].round().astype(int), clusters=clusters)[::-1]
    results.show_table(run.display, shown)


def run_profile(run: RunContext) -> None:
    model, labels = run.load_model("model").setParams(**run.job.settings), run.job.get("labels")
    table = model.profile(
        run.read_input(build_model_hints(model, [labels] if labels else [])).frame, labels
    )
    table = results.redact_small_clusters(table)
    run.record["profile"] = results.to_records(
        table.rename(columns={"cluster": "cluster_"}).reset_index()
    )
    results.show_profile(run.display, table)


def run_rules(run: RunContext) -> None:
    model = run.load_model("model").setParams(**run.job.settings)
    rows = run.read_input(build_model_hints(model)).frame
    table = model.rules(rows, exclusive=run.job.get("exclusive", False))
    run.record["rules"] = results.to_records(table)
    results.show_table(run.display, table[["cluster", "precision", "recall", "rule"]])
    if agreement := table.attrs.get("agreement"):
        run.record["agreement"] = agreement
        run.display.print_line(
            f"Every row meets one rule, which for {agreement:.1%} of them is their cluster's."
        )


def run_stability(run: RunContext) -> None:
    model = run.load_model("model").setParams(**run.job.settings)
    table = model.stability(run.read_input(build_model_hints(model)).frame).reset_index()
    run.record["stability"] = results.to_records(table)
    results.show_table(run.display, table)


def run_alternatives(run: RunContext) -> None:
    model, count = run.load_model("model").setParams(**run.job.settings), run.job.get("count", 3)
    directory, targets = run.job.get("save-to"), []
    for number in range(1, count + 1) if directory else ():
        options = {**run.job.options, "model": f"{directory.rstrip('/')}/{number}"}
        targets.append(SavedModel(replace(run.job, options=options), "model", run.spark, None))
        targets[-1].directory.check_writable(run.overwrite)
    is_local = all(target.location.path for target in targets)
    rows = run.read_input(build_model_hints(model), allow_in_process=is_local).frame
    alternatives = model.findAlternatives(rows, count)
    table = model.compareAlternatives(alternatives, rows).reset_index()
    run.record["alternatives"] = results.to_records(table)
    results.show_table(run.display, table)
    for number, (alternative, target) in enumerate(zip(alternatives, targets, strict=False), 1):
        target.acquire_lock()
        with target.save_after_block(alternative, run.overwrite):
            run.display.print_line(f"Alternative {number}: {target.location}")
    if not alternatives:
        run.print_summary("The table has no other structure.")


def run_migration(run: RunContext) -> None:
    model, job, key = run.load_model("model"), run.job, run.job.get("key-col")
    hints = build_model_hints(model)
    key_kinds = dict.fromkeys(normalize_names([key]), "id")
    before, after = run.read_snapshots(replace(hints, kinds={**key_kinds, **hints.kinds}))
    table = model.computeMigration(
        before.frame, after.frame, key, job.get("before-as-of"), job.get("as-of")
    )
    if (report := job.get_location("report")) and report.path:
        from mixclust_spark.report.plots.migration import render_migration_page

        write_report(report.path, render_migration_page(table, model.clusterNames))
    shown, moved_share = table.rename(columns=str).reset_index(), table.attrs["moved_share"]
    run.record["migration"] = results.to_records(shown)
    run.record["moved_share"] = None if math.isnan(moved_share) else moved_share
    results.show_table(run.display, shown)
    run.print_summary(
        "No key is in both snapshots."
        if math.isnan(moved_share)
        else f"{moved_share:.1%} of the keys in both snapshots changed cluster."
    )


def run_sql(run: RunContext) -> None:
    model = run.load_model("model").setParams(**run.job.settings)
    print(model.toSQL(run.job.get("table"), run.job.get("dialect", "duckdb")))


MODEL_COMMAND_HANDLERS = {
    "rename": run_rename,
    "merge": run_merge,
    "split": run_split,
    "recluster": run_recluster,
    "hierarchy": run_hierarchy,
    "profile": run_profile,
    "rules": run_rules,
    "stability": run_stability,
    "alternatives": run_alternatives,
    "migration": run_migration,
    "sql": run_sql,
}


def _load_for_edit(run: RunContext) -> MixClustModel:
    """Load the model. Without --previous it is edited in place, which needs --overwrite."""
    assert run.model_target is not None
    model = run.load_model("previous" if run.job.get("previous") else "model")
    run.model_target.check_writable(run.overwrite)
    return model.setParams(**run.job.settings)


def _save_edit(run: RunContext, model: MixClustModel) -> None:
    run.check_alignment(model)
    run.save_edited_model(model)


def _parse_cluster_id(option: str, value: object) -> int:
    try:
        return int(str(value))
    except ValueError:
        raise MixClustError(f"--{option} takes cluster ids, such as 3; got {value!r}.") from None
