"""Saving and loading, with the writer and reader that `pyspark.ml` users expect."""

from collections.abc import Callable
from importlib import import_module
from os import PathLike
from typing import Any, ClassVar, Self

from mixclust_spark.api.params import Params
from mixclust_spark.errors import MixClustError
from mixclust_spark.io.saving import codec
from mixclust_spark.io.saving.directory import ModelDirectory


class _SessionMixin:
    _sparkSession: Any = None

    def session(self, sparkSession: Any) -> Self:
        """Access the path through this Spark session, instead of the active one."""
        self._sparkSession = sparkSession
        return self


class Writer(_SessionMixin):
    """Saves an estimator or a model. Made by its `write` method."""

    def __init__(self, kind: str, uid: str, record: Any) -> None:
        super().__init__()
        self._kind, self._uid, self._record = kind, uid, record
        self.shouldOverwrite = False

    def overwrite(self) -> Self:
        """Let `save` replace an earlier save of the same class."""
        self.shouldOverwrite = True
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write to the directory `path`. Nothing is deleted until the new save is complete."""
        directory = ModelDirectory(path, self._kind, self._sparkSession)
        try:
            directory.save(self._uid, self._record, self.shouldOverwrite)
        except OSError as error:
            raise MixClustError(f"Cannot save to {path}: {error}.") from error


class Reader(_SessionMixin):
    """Loads an estimator or a model. Made by its class's `read` method."""

    def __init__(self, kind: str, record_type: type, build: Callable[[Any], Params]) -> None:
        super().__init__()
        self._kind, self._record_type, self._build = kind, record_type, build

    def load(self, path: str | PathLike[str]) -> Any:
        """Load the object that was saved in the directory `path`."""
        uid, record = ModelDirectory(path, self._kind, self._sparkSession).load(self._record_type)
        return self._build(record)._resetUid(uid)


class Persistent(Params):
    """An object that is saved as its uid and one record."""

    _saved_kind: ClassVar[str]  # the public name of the class
    _record_type: ClassVar[type]
    _writer_type: ClassVar[type[Writer]] = Writer
    _reader_type: ClassVar[type[Reader]] = Reader

    def save(self, path: str | PathLike[str]) -> None:
        """Save to a new directory. To replace an earlier save, use `write`.

        Parameters
        ----------
        path : str or path-like
            A local directory, or any address that the active Spark session can reach.
        """
        self.write().save(path)

    def write(self) -> Any:
        """Make a writer, as in ``write().overwrite().save(path)``.

        Returns
        -------
        Writer
            If its save fails, the earlier save is unchanged.
        """
        return self._writer_type(self._saved_kind, self.uid, self._to_record())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Load an object that `save` wrote.

        Parameters
        ----------
        path : str or path-like
            The directory that was passed to `save`.

        Returns
        -------
        An object of this class.

        Raises
        ------
        ModelError
            If it is missing, damaged or of an unknown format.
        """
        return cls.read().load(path)

    @classmethod
    def read(cls) -> Any:
        """Make a reader, as in ``read().session(spark).load(path)``.

        Returns
        -------
        Reader
        """
        return cls._reader_type(cls._saved_kind, cls._record_type, cls._from_record)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the saved format, which loads in later releases and without pyspark."""
        is_stage = hasattr(self, "hasParam")
        saved = *codec.encode_record(self._to_record()), codec.FORMAT_VERSION
        return unpickle, (self._saved_kind, is_stage, self.uid, *saved)

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def _to_record(self) -> Any:
        raise NotImplementedError

    @classmethod
    def _from_record(cls, record: Any) -> Self:
        raise NotImplementedError


def unpickle(
    kind: str, is_stage: bool, uid: str, document: Any, arrays: dict[str, bytes], version: int
) -> Any:
    """Restore a pickle, as a `pyspark.ml` stage if it was one. Pickles depend on this name."""
    # The estimator's module imports the model's class too.
    module = import_module("mixclust_spark" if is_stage else "mixclust_spark.api.estimator")
    cls = getattr(module, kind)
    record = codec.decode_record(document, arrays, version, cls._record_type, uid)
    return cls._from_record(record)._resetUid(uid)
