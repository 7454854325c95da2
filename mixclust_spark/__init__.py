"""Cluster big tables of mixed numbers and categories, on Spark or pandas.

`MixClust` and `MixClustModel` are `pyspark.ml` stages where pyspark is installed. Elsewhere they
are the plain classes of `mixclust_spark.api`, which have the same methods.
"""

from importlib import import_module
from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING, Any

from mixclust_spark.errors import MixClustError, MixClustWarning, ModelError

if TYPE_CHECKING:
    from mixclust_spark.graph.communities import communities
    from mixclust_spark.ml.estimator import MixClust
    from mixclust_spark.ml.evaluator import MixClustEvaluator
    from mixclust_spark.ml.model import MixClustModel

__version__ = "0.1.0"
__all__ = [
    "MixClust",
    "MixClustError",
    "MixClustEvaluator",
    "MixClustModel",
    "MixClustWarning",
    "ModelError",
    "communities",
    "load",
]

# Executors import this package for its kernels, so the driver's modules are imported lazily.
_WITHOUT_PYSPARK = {"MixClust": "api.estimator", "MixClustModel": "api.model"}
_WITH_PYSPARK = {
    "MixClust": "ml.estimator",
    "MixClustEvaluator": "ml.evaluator",
    "MixClustModel": "ml.model",
    "communities": "graph.communities",
}


def load(path: str | PathLike[str]) -> "MixClustModel":
    """Open a saved model, with or without pyspark installed.

    Parameters
    ----------
    path : str or path-like
        The directory that `MixClustModel.save` or ``mixclust fit --model`` wrote.

    Returns
    -------
    MixClustModel

    Raises
    ------
    ModelError
        If the model is missing, damaged or of an unknown format.
    """
    return __getattr__("MixClustModel").load(path)


def __getattr__(name: str) -> Any:
    if name not in _WITH_PYSPARK:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = _WITH_PYSPARK if find_spec("pyspark") else _WITHOUT_PYSPARK
    if name not in modules:
        raise ImportError(
            f"mixclust_spark needs pyspark for {name}. Install the package with its `spark` extra, "
            "or run `pip install pyspark`. Databricks and spark-submit provide it."
        )
    return getattr(import_module(f"{__name__}.{modules[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *(_WITH_PYSPARK if find_spec("pyspark") else _WITHOUT_PYSPARK)})
