"""The state of a model: its fit, with the params that can be set afterwards."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Self

from mixclust_spark.api.params import Params
from mixclust_spark.api.persistence import Persistent
from mixclust_spark.errors import MixClustError
from mixclust_spark.events.conversion import to_entity_table
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.settings import OUTPUT_SETTINGS


class BaseModel(Persistent):
    _saved_kind = "MixClustModel"
    _record_type = FittedModel

    def __init__(self, fitted: FittedModel) -> None:
        super().__init__()
        self._fitted = fitted
        self._configured: tuple[dict[str, Any], FittedModel] | None = None
        self.setParams(**asdict(fitted.settings))

    @property
    def _provenance(self) -> dict[str, Any]:
        """Plain JSON that the command keeps with a model, such as how its file was read."""
        return self._fitted.provenance

    def _with_provenance(self, **entries: Any) -> Self:
        return self._make_successor(
            replace(self._current_fit, provenance=self._provenance | entries)
        )

    @property
    def _current_fit(self) -> FittedModel:
        """The fit, with `asOf` and the output params at their current values."""
        params = {name: self._get_value(name) for name in ("asOf", *OUTPUT_SETTINGS)}
        cached_params, fitted = self._configured or (None, self._fitted)
        if params != cached_params:
            fitted = _apply_params(self._fitted, params)
            self._configured = params, fitted
        return fitted

    def _prepare_rows(self, df: Any, extra_column: str | None = None) -> Any:
        """Return the rows that the fit labels: the entities of an event log, or else `df`."""
        return to_entity_table(self._current_fit, df, extra_column=extra_column)

    def _copy_as_of(self, other: Params) -> Self:
        """Return a copy that measures its ages, if it has any, from the `asOf` of `other`."""
        as_of = other._get_value("asOf")
        has_ages = self._fitted.settings.asOf or self._fitted.events
        return self.copy({"asOf": as_of} if as_of and has_ages else None)

    def _make_successor(self, fitted: FittedModel) -> Self:
        return type(self)(fitted)._resetUid(self.uid)

    def _to_record(self) -> FittedModel:
        return self._current_fit

    @classmethod
    def _from_record(cls, record: FittedModel) -> Self:
        return cls(record)


def _apply_params(fitted: FittedModel, params: Mapping[str, Any]) -> FittedModel:
    """Return `fitted` with `params` set. Without events, an unset `asOf` keeps its value."""
    as_of = params["asOf"] if fitted.events else params["asOf"] or fitted.settings.asOf
    if as_of and as_of != fitted.settings.asOf and not fitted.events:
        if fitted.settings.asOf is None:
            raise MixClustError(
                "asOf is set, but this model was fitted without asOf and has no ages to measure. "
                "Unset it, or fit a new model with it."
            )
        fitted = replace(fitted, plan=fitted.plan.with_as_of(as_of))
    settings = replace(fitted.settings, **{**params, "asOf": as_of})
    return fitted if settings == fitted.settings else replace(fitted, settings=settings)
