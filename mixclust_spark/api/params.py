"""Params with setters and getters, as `pyspark.ml` has them, but without pyspark."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, cast
from uuid import uuid4

from mixclust_spark.errors import MixClustError
from mixclust_spark.model.settings import Settings, check_setting

type ParamMap = Mapping[Any, Any]  # keyed by params, such as `estimator.k`, or by their names


class Param(NamedTuple):
    name: str
    doc: str
    default: Any
    check: Callable[[Any], Any]  # returns the value in plain Python types, or raises

    def convert_value(self, value: Any) -> Any:
        return None if value is None else self.check(value)


ESTIMATOR_PARAMS = {
    field.name: Param(
        field.name, field.metadata["doc"], field.default, partial(check_setting, field.name)
    )
    for field in fields(Settings)
}


def capture_params[Init: Callable[..., None]](init: Init) -> Init:
    """Decorate a constructor whose keywords are params. Only the passed keywords are set."""

    @wraps(init)
    def initialize_params(self: "Params", **params: Any) -> None:
        init(self)
        self.setParams(**params)

    return cast(Init, initialize_params)


class Params:
    """Gives a subclass an attribute, a setter and a getter for each of its `_declared` params."""

    _declared: ClassVar[Mapping[str, Param]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_declared" in vars(cls):
            for param in cls._declared.values():
                _add_accessors(cls, param)

    def __init__(self) -> None:
        self.uid = f"{type(self).__name__}_{uuid4().hex[-12:]}"
        self._param_values: dict[str, Any] = {}
        super().__init__()

    def setParams(self, **params: Any) -> Self:
        """Set several params.

        Parameters
        ----------
        **params
            Any of the constructor's keywords. None restores a default.

        Returns
        -------
        self
        """
        for name, value in params.items():
            if name not in self._declared:
                raise MixClustError(
                    f"There is no param {name!r}. The params are: {', '.join(self._declared)}."
                )
            self._store_value(name, self._declared[name].convert_value(value))
        return self

    def copy(self, extra: ParamMap | None = None) -> Self:
        """Make a copy with the same uid, whose params are independent of this object's.

        Parameters
        ----------
        extra : dict, optional
            Values to set in the copy, keyed by params such as ``estimator.k``, or by their names.

        Returns
        -------
        An object of the same class.
        """
        duplicate = copy.copy(self)
        duplicate._param_values = dict(self._param_values)
        values_by_name = {
            str(getattr(key, "name", key)): value for key, value in (extra or {}).items()
        }
        return duplicate.setParams(**values_by_name)

    def explainParams(self) -> str:
        """Describe the params.

        Returns
        -------
        str
            A line for each param, with its meaning, its default and its value.
        """
        return "\n".join(
            f"{name}: {param.doc} (default: {param.default}, current: {self._get_value(name)})"
            for name, param in sorted(self._declared.items())
        )

    @property
    def _settings(self) -> Settings:
        return Settings(
            **{name: self._get_value(name) for name in self._declared if name in ESTIMATOR_PARAMS}
        )

    def _get_value(self, name: str) -> Any:
        value = self._get_stored_value(name)
        return self._declared[name].default if value is None else value

    # The pyspark.ml wrappers override these four methods, to store values in pyspark's param map.

    @staticmethod
    def _make_param_attribute(param: Param) -> Any:
        return param

    def _get_stored_value(self, name: str) -> Any:
        return self._param_values.get(name)

    def _store_value(self, name: str, value: Any) -> None:
        self._param_values[name] = value

    def _resetUid(self, newUid: Any) -> Self:
        self.uid = str(newUid)
        return self

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _add_accessors(cls: type[Params], param: Param) -> None:
    name, suffix = param.name, param.name[0].upper() + param.name[1:]

    def set_param(self: Params, value: Any) -> Params:
        return self.setParams(**{name: value})

    def get_param(self: Params) -> Any:
        return self._get_value(name)

    set_param.__doc__ = (
        f"Set `{name}`, and return this object.\n\nParameters\n----------\nvalue\n    "
    )
    set_param.__doc__ += f"{param.doc[0].upper()}{param.doc[1:]}. None restores the default."
    get_param.__doc__ = f"Get `{name}`: {param.doc}."
    setattr(cls, name, cls._make_param_attribute(param))
    for accessor, verb in ((set_param, "set"), (get_param, "get")):
        accessor.__name__ = accessor.__qualname__ = verb + suffix
        setattr(cls, verb + suffix, accessor)
