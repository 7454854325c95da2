"""Time, memory and ARI of each operation, beside the baselines, in one run.

python -m benchmarks.speed DIRECTORY [--tables planted] [--rows 10000000] [--through spark] ...

Generated tables are written to DIRECTORY once. A table may also be the path of a Parquet file.
Labelled Spark rows go to the noop sink, so every column is computed and nothing is written.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.dataset

from benchmarks import baselines, noop_baseline
from benchmarks.interfaces import INTERFACES, PandasInterface
from benchmarks.measurement import measure_step
from benchmarks.tables import CLUSTER_PROPORTIONS, GENERATORS
from mixclust_spark import MixClust, MixClustModel

OPERATIONS = ("recluster", "update", "evaluate", "explain", "drift", "report", "save", "load")
OPERATIONS += ("refit", "rules", "stability", "split")
_ENVIRONMENT = dict(os.environ)  # a Connect session leaves its settings in the live one
_WARM_ROWS = 60_000  # just past the sample, so that every pass runs


def get_fit_functions(arguments, interface):
    """Return the fit functions by name. Each returns a model or a labelling function."""
    functions = {}
    for method in arguments.methods:
        functions[method] = lambda frame, _, k, method=method: MixClust(k=k, method=method).fit(
            frame
        )
    if arguments.choose_k:
        functions["auto, k chosen"] = lambda frame, *_: MixClust().fit(frame)
    available = (
        baselines.ON_PANDAS if isinstance(interface, PandasInterface) else baselines.ON_SPARK
    )
    available = available | {"noop": noop_baseline.fit}
    return functions | {name: available[name] for name in arguments.baselines if name in available}


def time_library(arguments, interface, path):
    frame = interface.read_parquet(path)
    inputs = [name for name in frame.columns if name != "label"]
    small = interface.take_rows(frame, _WARM_ROWS)
    for name, fit in get_fit_functions(arguments, interface).items():
        if name != "kprototypes":  # it has nothing to warm up, and takes minutes
            interface.materialize_frame(_get_labeller(fit(small, inputs, arguments.k))(small))
        is_baseline = name in baselines.ON_SPARK | baselines.ON_PANDAS
        timeout = arguments.timeout if name in baselines.ON_PANDAS else 0
        for remaining in reversed(
            range(arguments.baseline_repeats if is_baseline else arguments.repeats)
        ):
            model, metrics = measure_step(lambda fit=fit: fit(frame, inputs, arguments.k), timeout)
            if model is None:
                yield f"{name}, stopped", "fit", metrics
                continue
            _, labelling = measure_step(
                lambda m=model: interface.materialize_frame(_get_labeller(m)(frame))
            )
            # Score last, since Spark kills a Python worker whose output a limit truncates.
            score = None if remaining else interface.compute_ari(frame, _get_labeller(model))
            yield name, "fit", metrics | {"ARI": np.nan if score is None else score}
            yield name, "transform", labelling
        if name == "auto":
            yield from time_operations(arguments.operations, interface, model, frame)


def _get_labeller(model):
    return getattr(model, "transform", model)


def time_operations(names, interface, model, frame):
    with tempfile.TemporaryDirectory() as directory:
        steps = {
            "recluster": lambda: model.recluster(k=5),
            "update": lambda: model.update(frame),
            "evaluate": lambda: model.evaluate(frame),
            "explain": lambda: interface.materialize_frame(model.explain(frame)),
            "drift": lambda: model.drift(frame),
            "refit": lambda: model.refit(frame),
            "rules": lambda: model.rules(frame),
            "stability": lambda: model.stability(frame),
            "split": lambda: model.split(0, frame),
            "report": lambda: model.report(f"{directory}/report.html"),
            "save": lambda: model.save(f"{directory}/model"),
            "load": lambda: MixClustModel.load(f"{directory}/model"),
        }
        for name in names:
            _, metrics = measure_step(steps[name])
            yield "auto", name, metrics


def time_commands(arguments, path):
    """From a cold start, and writing Parquet."""
    with tempfile.TemporaryDirectory() as directory:
        for command, options in (("fit", ["--k", str(arguments.k)]), ("assign", [])):
            command_line = [
                Path(sys.executable).with_name("mixclust"),
                command,
                path,
                *options,
                "--quiet",
            ]
            command_line += ["--model", f"{directory}/model", "--output", f"{directory}/{command}"]
            _, metrics = measure_step(
                lambda command_line=command_line: subprocess.run(
                    command_line, check=True, capture_output=True, env=_ENVIRONMENT
                )
            )
            yield "auto", f"mixclust {command}", metrics


def prepare_tables(arguments):
    for table in arguments.tables:
        if table not in GENERATORS:
            yield Path(table).stem, table
            continue
        for rows in map(int, arguments.rows):
            yield (
                table,
                GENERATORS[table]().write_parquet(arguments.directory / f"{table}-{rows}", rows),
            )


def run_benchmarks(arguments):
    for interface_name in arguments.through:
        with ExitStack() as cleanup:
            interface = (
                None if interface_name == "cli" else INTERFACES[interface_name](arguments, cleanup)
            )
            for table, path in prepare_tables(arguments):
                rows = pyarrow.dataset.dataset(path).count_rows()
                steps = (
                    time_library(arguments, interface, path)
                    if interface
                    else time_commands(arguments, path)
                )
                for name, step, metrics in steps:
                    keys = {
                        "through": interface_name,
                        "table": table,
                        "rows": rows,
                        "algorithm": name,
                    }
                    print(*keys.values(), step, f"{metrics['seconds']:.2f} s", file=sys.stderr)
                    yield keys | {"step": step} | metrics


def compute_time_ratios(medians):
    """Return each algorithm's time divided by that of `auto`."""
    seconds = medians["seconds"].unstack("step")[["fit", "transform"]].dropna(subset="fit")
    seconds["fit + label"] = seconds.sum(axis=1)
    reference = seconds.xs("auto", level="algorithm")
    return seconds / reference.reindex(seconds.index.droplevel("algorithm")).to_numpy()


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    for name, default, choices in [
        ("tables", ["planted"], [*GENERATORS, "or paths"]),
        ("rows", ["10000000"], ["of each generated table"]),
        ("through", ["spark"], [*INTERFACES, "cli"]),
        ("methods", ["auto"], ["ours, starting with auto"]),
        (
            "baselines",
            ["noop", "mllib_kmeans"],
            ["noop", *baselines.ON_SPARK, *baselines.ON_PANDAS],
        ),
        ("operations", [], OPERATIONS),
    ]:
        parser.add_argument(f"--{name}", nargs="*", default=default, help=", ".join(choices))
    parser.add_argument("--k", type=int, default=len(CLUSTER_PROPORTIONS))
    parser.add_argument("--choose-k", action="store_true", help="also fit with k not given")
    parser.add_argument("--repeats", type=int, default=1, help="of ours; the median is shown")
    parser.add_argument(
        "--baseline-repeats", type=int, default=1, help="the same for the baselines"
    )
    parser.add_argument("--timeout", type=int, default=600, help="seconds for a pandas baseline")
    parser.add_argument("--heap", default="8g", help="spark.driver.memory")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    runs = pd.DataFrame(run_benchmarks(arguments))
    medians = runs.groupby(["through", "table", "rows", "algorithm", "step"], sort=False).median()
    print(medians.round(3).to_string(na_rep=""))
    if "fit" in set(runs["step"]):
        print(
            "\nTime as a multiple of auto's:\n" + compute_time_ratios(medians).round(2).to_string()
        )


if __name__ == "__main__":
    main()
