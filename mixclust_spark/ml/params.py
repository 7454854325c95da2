"""The params of `api`, stored in the param maps of `pyspark.ml`."""

from typing import Any, Self

from pyspark.ml import param as pyspark

from mixclust_spark.api.params import Param, ParamMap, Params


class SparkParams(Params, pyspark.Params):
    def __init__(self) -> None:
        super().__init__()
        self._setDefault(**{name: param.default for name, param in self._declared.items()})

    def copy(self, extra: ParamMap | None = None) -> Self:
        # pyspark ignores the params of other stages, which a Pipeline's map also contains.
        by_param = {key: value for key, value in (extra or {}).items() if not isinstance(key, str)}
        by_name = {key: value for key, value in (extra or {}).items() if isinstance(key, str)}
        return pyspark.Params.copy(self, by_param).setParams(**by_name)

    copy.__doc__ = Params.copy.__doc__
    explainParams = pyspark.Params.explainParams

    @staticmethod
    def _make_param_attribute(param: Param) -> Any:
        return pyspark.Param(pyspark.Params._dummy(), param.name, param.doc, param.convert_value)

    def _get_stored_value(self, name: str) -> Any:
        return self.getOrDefault(name)

    def _store_value(self, name: str, value: Any) -> None:
        self.clear(self.getParam(name)) if value is None else self._set(**{name: value})

    def _resetUid(self, newUid: Any) -> Self:
        return pyspark.Params._resetUid(self, newUid)
