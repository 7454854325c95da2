"""The registry of merge methods. To add one, write a module here and list it in `METHODS`."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

from mixclust_spark.errors import MixClustError
from mixclust_spark.merge.options import SUMMARIZER_OPTIONS, MethodOption

if TYPE_CHECKING:
    from mixclust_spark.merge.interface import ClusteringResult


class MergeMethod(Protocol):
    """A module or an object. `k` is None, or from 2 to one less than the number of summaries."""

    OPTIONS: Mapping[str, MethodOption]  # the keywords of `merge`, which has their defaults
    merge: Callable[..., "ClusteringResult"]  # (problem, k, **options)


# Modules are listed by name, so that validating a param imports no numerical library.
METHODS: dict[str, MergeMethod | str] = {
    "auto": ".auto",
    "chameleon": ".chameleon",
    "density_peaks": ".density_peaks",
    "modularity": ".modularity",
    "annce": ".annce",
    "ppa_fusion": ".ppa_fusion",
    "consensus": ".consensus",
    "mixture": ".mixture",
}


def get_method(name: str) -> MergeMethod:
    method: Any = METHODS[name]
    return import_module(method, __name__) if isinstance(method, str) else method


def check_options(method: str, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        declared = {**get_method(method).OPTIONS, **SUMMARIZER_OPTIONS}
        if name not in declared:
            raise MixClustError(
                f"methodParams has {name!r}, which method {method!r} does not take. "
                f"It takes: {', '.join(declared)}."
            )
        if not declared[name].is_valid(value):
            raise MixClustError(f"methodParams[{name!r}] must be {declared[name]}; got {value!r}.")
