"""A model as an MLflow pyfunc, which serves without Spark."""

import re
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import requires, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from mixclust_spark.api.model import MixClustModel
from mixclust_spark.features.fields import Field


def log_model(model: MixClustModel, name: str = "model", **options: Any) -> Any:
    """Log a model in the active MLflow run, with its signature and a copy of this package.

    Parameters
    ----------
    model : MixClustModel
        The output columns that are set on it are those that it serves.
    name : str, default "model"
        The name of the logged model.
    **options
        Further arguments of `mlflow.pyfunc.log_model`, such as `input_example`. `code_paths` and
        `extra_pip_requirements` are added to the package's own.

    Returns
    -------
    mlflow.models.model.ModelInfo
    """
    import mlflow.pyfunc

    options = {key: value for key, value in options.items() if value is not None}
    options["code_paths"] = [str(Path(__file__).parent), *options.get("code_paths", ())]
    if not options.keys() & {"pip_requirements", "conda_env"}:
        options["pip_requirements"] = _list_requirements(options.pop("extra_pip_requirements", ()))
    if "signature" not in options:
        options["signature"] = _build_signature(model, options.get("input_example"))
    with TemporaryDirectory() as directory, warnings.catch_warnings():
        # The signature comes from the column plan, and an example would store a user's row.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        model.save(data_path := str(Path(directory, "mixclust")))
        return mlflow.pyfunc.log_model(
            name=name, loader_module=__name__, data_path=data_path, **options
        )


def _list_requirements(extra: str | Sequence[str]) -> list[str]:
    """The installed dependencies, overridden by `extra`. The package itself is on no index."""

    def parse_name(requirement: str) -> str:
        return re.split(r"[^\w.-]", requirement.strip())[0].lower().replace("_", "-")

    extra_lines = Path(extra).read_text().splitlines() if isinstance(extra, str) else extra
    names = {parse_name(line) for line in requires("mixclust-spark") or () if "extra" not in line}
    pins = [
        f"{name}=={version(name)}" for name in sorted(names - set(map(parse_name, extra_lines)))
    ]
    return [*pins, *([f"-r {extra}"] if isinstance(extra, str) else extra)]


def _build_signature(model: MixClustModel, input_example: Any) -> Any:
    """The inputs have the type `any`, since the model checks them itself.

    MLflow's own types refuse integers for doubles, categoricals, time zones and durations.
    """
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import AnyType, Array

    fields = model._fitted.plan.fields
    names = dict.fromkeys(field.path[0] for field in fields)
    if input_example is None and all(map(str.isdigit, names)):
        return None  # MLflow distinguishes the label 0 from "0", and the model does not
    labels = {str(label): label for label in getattr(input_example, "columns", ())}
    inputs: Any = [ColSpec(AnyType(), labels.get(name, name)) for name in names]
    if any(field.kind in ("array", "tags") or len(field.path) > 1 for field in fields):
        # Only if the schema has an array does MLflow accept one row with nested values as a dict.
        inputs.append(ColSpec(Array(AnyType()), "__mixclust_unused", required=False))
    output_types: dict[str, Any] = {
        "predictionCol": DataType.integer,
        "nameCol": DataType.string,
        "probabilityCol": Array(DataType.double),
        "outlierCol": DataType.double,
    }
    settings = model._settings
    outputs: Any = [
        ColSpec(output_types[param], name) for param, name in settings.output_cols.items()
    ]
    params: Any = (
        ParamSchema([ParamSpec("asOf", "string", settings.asOf)]) if settings.asOf else None
    )
    return ModelSignature(Schema(inputs), Schema(outputs), params)


class _PyfuncModel:
    def __init__(self, model: MixClustModel) -> None:
        self.model = model

    def predict(self, rows: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Return the output columns for a table, a dict of columns, or one or more row dicts."""
        fields = self.model._fitted.plan.fields
        outputs = list(self.model._settings.output_cols.values())
        frame = _build_frame(rows, fields).drop(columns=outputs, errors="ignore")
        for field in fields:
            if field.kind == "time" and (name := field.path[0]) in frame:
                frame[name] = _parse_times(frame[name], field)
        as_of = {"asOf": params["asOf"]} if params and "asOf" in params else None
        return self.model.transform(frame, as_of)[outputs]

    def get_raw_model(self) -> MixClustModel:
        return self.model


def _build_frame(rows: Any, fields: Sequence[Field]) -> pd.DataFrame:
    """The scoring server wraps values in arrays, and may pass a dict of columns as one row."""
    if isinstance(rows, dict):
        rows = [rows]
    if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        rows = [{name: _unwrap_array(value) for name, value in row.items()} for row in rows]
    frame = pd.DataFrame(rows)
    if len(frame) == 1 and (name := fields[0].path[0]) in frame:
        is_list_column = fields[0].kind in ("array", "tags") and len(fields[0].path) == 1
        if _count_list_levels(frame[name].iloc[0]) > is_list_column:
            return pd.DataFrame(
                {name: _unwrap_array(value) for name, value in frame.iloc[0].items()}
            )
    return frame


def _unwrap_array(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    is_nested = value.dtype == object and value.ndim > 0
    return list(map(_unwrap_array, value)) if is_nested else value.tolist()


def _count_list_levels(value: Any) -> int:
    is_list = isinstance(value, list | np.ndarray)
    return 1 + max(map(_count_list_levels, value), default=0) if is_list else 0


def _parse_times(values: pd.Series, field: Field) -> pd.Series:
    """JSON has no times. As in `predict`, a text without an offset is in the field's zone."""

    def parse_value(value: Any, path: tuple[str, ...]) -> Any:
        if path and isinstance(value, dict) and path[0] in value:
            return value | {path[0]: parse_value(value[path[0]], path[1:])}
        if path or not isinstance(value, str):
            return value
        if field.zone is None:
            return pd.Timedelta(str(value))
        time = pd.Timestamp(str(value))
        if not field.zone:
            return time.tz_localize(None)
        if time.tz is None:
            time = time.tz_localize(field.zone, ambiguous=True, nonexistent="shift_forward")
        return time.tz_convert("UTC")

    is_typed = values.dtype.kind in "mM"
    return values if is_typed else values.map(partial(parse_value, path=field.path[1:]))


def _load_pyfunc(path: str) -> _PyfuncModel:
    """The entry point that MLflow calls in a `loader_module`."""
    return _PyfuncModel(MixClustModel.load(path))
