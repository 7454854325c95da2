"""The steps that the commands share: load, read, check and publish."""

from contextlib import nullcontext, suppress
from dataclasses import asdict
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from mixclust_spark.api.model import MixClustModel
from mixclust_spark.api.report_file import write_report
from mixclust_spark.cli import results
from mixclust_spark.cli.arguments import Job
from mixclust_spark.cli.console import Display
from mixclust_spark.cli.options import SAVING_COMMANDS
from mixclust_spark.cli.saved_model import SavedModel
from mixclust_spark.cli.thresholds import THRESHOLDS, enforce_thresholds
from mixclust_spark.errors import MixClustError
from mixclust_spark.io import delta, reading
from mixclust_spark.io.atomic import StagedPath, check_target
from mixclust_spark.io.locations import Location
from mixclust_spark.io.output import Output, count_labels
from mixclust_spark.io.session import LazySession
from mixclust_spark.io.table import InputTable
from mixclust_spark.io.text.options import ColumnHints
from mixclust_spark.progress import log, log_stage
from mixclust_spark.report.statistics import ClusterStatistics


class RunContext:
    def __init__(
        self, job: Job, display: Display, record: dict[str, Any], spark: LazySession
    ) -> None:
        self.job, self.display, self.record, self.spark = job, display, record, spark
        self.overwrite = job.get("overwrite", False)
        source, output = job.get_location("input"), job.get_location("output")
        spark.needs_delta = "delta" in (job.get("input-format"), job.get("output-format")) or any(
            location.is_delta or location.name.endswith(".delta")
            for location in (source, output, job.get_location("before"))
            if location
        )
        if source:
            spark.input_bytes = sum(file.stat().st_size for file in source.list_files())
            self.source, self.format = self._resolve_source(source)
        self.output = (
            Output(spark.resolve_location(output), job.get("output-format"), spark)
            if output
            else None
        )
        self.model_target = None
        if job.command in SAVING_COMMANDS and job.get("model"):
            self.model_target = SavedModel(job, "model", spark, self.output)
            # A retry may replace the output that a killed run of the same job published.
            self.overwrite |= self.model_target.acquire_lock()

    def load_model(self, option: str) -> MixClustModel:
        return SavedModel(self.job, option, self.spark, self.output).load()

    def read_input(self, hints: ColumnHints, allow_in_process: bool = True) -> InputTable:
        """Check that every destination is writable, and then read the input."""
        if self.output:
            self.output.prepare_target(self.overwrite, self.spark.run_cleanup)
            allow_in_process &= not self.output.needs_spark
        if self.model_target:
            self.model_target.check_writable(self.overwrite)
            allow_in_process &= self.model_target.location.path is not None
        if (report := self.job.get_location("report")) and report.path:
            check_target("--report", report.name, report.path, self.overwrite)
        data = self._read_table(self.source, self.format, hints, allow_in_process)
        self.record["engine"] = "in process" if data.in_process else "spark"
        if data.version is not None:
            self.record["input_version"] = data.version
        if (output := self.job.get_location("output")) and (self.source.table or output.table):
            self._check_no_overlap(data, output)
        return data

    def read_snapshots(self, hints: ColumnHints) -> tuple[InputTable, InputTable]:
        """Read --before, by default the input, and the input, both on the same engine."""
        after = self.read_input(hints)
        if (location := self.job.get_location("before")) is None:
            return after, after
        before = self._read_table(*self._resolve_source(location), hints, after.in_process)
        if after.in_process and not before.in_process:
            after = self.read_input(hints, allow_in_process=False)
        return before, after

    def check_drift(self, model: MixClustModel, data: InputTable) -> None:
        """Enforce the drift thresholds. Drift takes a pass, so without one it is skipped."""
        if all(THRESHOLDS[name].uses_alignment for name in self.job.thresholds):
            return
        with log_stage("Measuring drift"):
            drift = model.drift(data.frame)
        names = [
            threshold.metric for threshold in THRESHOLDS.values() if not threshold.uses_alignment
        ]
        self.record["drift"] = {name: getattr(drift, name) for name in names}
        shifts = drift.columns.set_index("column")["distribution_shift"]
        self.record["drift"]["shifted_column"] = shifts.idxmax()
        self.display.print_line(f"Drift in {drift}")
        enforce_thresholds(self.job.thresholds, self.record["drift"])

    def check_alignment(self, model: MixClustModel) -> None:
        assert model.alignment is not None
        self.display.print_line(f"Since the previous model: {model.alignment}")
        self.record["alignment"] = asdict(model.alignment)
        enforce_thresholds(self.job.thresholds, self.record["alignment"])

    def publish_results(self, model: MixClustModel, data: InputTable) -> None:
        """Stage everything, then publish. The model is last, so a retry starts from the old one."""
        self.record["settings"] = asdict(model._current_fit.settings)
        report, statistics, output = None, None, self.output
        if model._fitted.events:
            data = _aggregate_events(model, data)
        if (location := self.job.get_location("report")) and location.path:
            report = self.spark.run_cleanup.enter_context(StagedPath(location.path))
            with log_stage("Drawing the report"):
                page, statistics = model._render_report(data.frame)
                write_report(report.path, page)
        with (
            self.model_target.save_after_block(model, self.overwrite)
            if self.model_target
            else nullcontext()
        ):
            with log_stage("Labelling"):
                add_outputs = model.explain if self.job.get("explain") else model.transform
                rows = data.label_rows(
                    add_outputs, output.format if output else None, get_used_columns(model)
                )
                prediction_column = model.getPredictionCol()
                counts = (
                    output.write(rows, prediction_column)
                    if output
                    else count_labels(rows, prediction_column)
                )
            self.record["rows"] = sum(counts.values())
            statistics = statistics or self._describe_clusters(model, data)
            clusters = results.build_cluster_records(model, counts, statistics)
            self.record["clusters"] = clusters
            if output:
                output.publish_staged()
            if report:
                report.publish_path(self.overwrite)
        results.show_clusters(self.display, clusters, statistics)
        unit = "entities" if model._fitted.events else "rows"
        self.print_summary(f"{self.record['rows']:,} {unit} in {model.numClusters:,} clusters.")

    def save_edited_model(self, model: MixClustModel) -> None:
        """Save an edited model. No rows are written."""
        assert self.model_target is not None
        with self.model_target.save_after_block(model, self.overwrite):
            statistics = model._describe_clusters()
            clusters = results.build_cluster_records(model, model.clusterSizes, statistics)
            self.record["clusters"] = clusters
        results.show_clusters(self.display, clusters, statistics)
        self.print_summary(f"{model.numClusters:,} clusters.")

    def print_summary(self, summary: str) -> None:
        locations = {
            "Output": self.job.get_location("output"),
            "Model": self.model_target and self.model_target.location,
        }
        self.display.print_line()
        self.display.print_line(summary)
        for title, location in (locations | {"Report": self.job.get_location("report")}).items():
            if location:
                self.display.print_line(f"{title}: {location}")

    def _resolve_source(self, source: Location) -> tuple[Location, str]:
        """Return the location that is read, and its format."""
        # A file: input that exists only on this machine can still be sent to Spark.
        is_local = source.address.startswith("file:") and source.list_files()
        source = source if is_local else self.spark.resolve_location(source)
        return source, reading.find_format(source, self.job.get("input-format"), self.spark)

    def _read_table(
        self, source: Location, format_: str, hints: ColumnHints, allow_in_process: bool
    ) -> InputTable:
        scratch = self.job.get_location("scratch")
        with log_stage("Reading"):
            return reading.read_input(
                source,
                format_,
                self.spark,
                self.job.text_options,
                hints,
                allow_in_process=allow_in_process,
                scratch=scratch and self.spark.resolve_location(scratch),
            )

    def _describe_clusters(self, model: MixClustModel, data: InputTable) -> ClusterStatistics:
        """Count the rows only if they have outcomes or described columns, since it takes a pass."""
        names = model._settings.list_columns("outcomeCols", "targetCol", "describeCols")
        present = {name.lower() for name in data.names}
        if self.record["rows"] and any(
            present & {name.lower(), name.lower().partition(".")[0]} for name in names
        ):
            try:
                return model._describe_clusters(data.frame)
            except MixClustError as error:
                if self.job.command == "fit":
                    raise
                log.warning("The rows are labelled, but not described. %s", error)
        return model._describe_clusters()

    def _check_no_overlap(self, data: InputTable, output: Location) -> None:
        """Refuse an output that contains the input's files, which a table's name can hide."""
        session = self.spark.session
        output_root = output
        if output.table and session.catalog.tableExists(output.table):
            output_root = Location.from_name(
                unquote(delta.describe_table(session, output).get("Location", output_root.name))
            )
        files: list[str] = []
        with suppress(Exception):  # a table with masks hides its files
            files = data.table.inputFiles() if self.source.table else []
        sources = [
            Location.from_name(self.source.name),
            *(Location.from_name(unquote(file)) for file in files[:1000]),
        ]
        if any(output_root.contains_location(source) for source in sources):
            raise MixClustError(
                f"--output {output} holds the files of {self.source}. Name another."
            )


def _aggregate_events(model: MixClustModel, data: InputTable) -> InputTable:
    """Return the entities of an event log, for the report and the output to share."""
    with log_stage("Aggregating events"):
        entities = model._prepare_rows(data.frame)
    if data.in_process:
        entities = pa.Table.from_pandas(entities, preserve_index=False)
    return InputTable(entities)


def get_used_columns(model: MixClustModel) -> set[str]:
    """Return the lower-case names of the columns that `model` reads."""
    return {name.lower() for name in (*model.inputKinds, model.getWeightCol()) if name}
