"""Compilation options and the disk cache of the numba kernels."""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, cast

import numpy as np
from numba import njit
from numba.core import caching, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_KERNEL_OPTIONS: dict[str, Any] = _OPTIONS | {"nogil": True}
_INLINE_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": True}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on the first call, serially and with strict float order, so all machines agree.

    The machine code is cached on disk, unless the package is in a zip or no directory is writable.
    """
    dispatcher: Any = njit(**_KERNEL_OPTIONS)(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT is set
        return function
    dispatcher.compile = _ensure_working_directory()(dispatcher.compile)
    if Path(function.__code__.co_filename).is_file():
        with suppress(RuntimeError, OSError):
            dispatcher._cache = _VerifiedCache(function)
    return cast(Function, dispatcher)


def kernel_part[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline into the calling kernels. No Python wrapper is compiled, so Python cannot call it."""
    return cast(Function, njit(**_INLINE_OPTIONS)(function))


@contextmanager
def _ensure_working_directory() -> Iterator[None]:
    """numba cannot compile in a deleted directory, which a long-lived Spark worker may be in."""
    with global_compiler_lock, ExitStack() as stack:
        try:
            os.getcwd()
        except FileNotFoundError:
            descriptor = os.open(".", os.O_RDONLY)
            stack.callback(os.close, descriptor)
            stack.callback(os.fchdir, descriptor)
            os.chdir("/")
        yield


class _VerifiedCache(caching.FunctionCache):
    """A cache in which a corrupt, stale or unwritable entry is a miss.

    numba checks only the kernel's own file. Here each entry has a digest of its machine code and
    of every function and constant that was compiled into it.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        key = self._index_key(sig, target_context.codegen())
        with suppress(Exception):  # unpickling corrupt bytes can raise any exception
            digest, payload = self._cache_file.load(key)
            if digest == self._compute_digest(key, sig, payload):
                return self._impl.rebuild(target_context, pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if not self._impl.check_cachable(data):
            return
        key, payload = self._index_key(sig, data.codegen), serialize.dumps(self._impl.reduce(data))
        entry = self._compute_digest(key, sig, payload), payload
        with suppress(OSError):
            self._impl.locator.ensure_cache_path()
            try:
                self._cache_file.save(key, entry)
            except Exception:  # the index is corrupt
                self.flush()
                self._cache_file.save(key, entry)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return *super()._index_key(sig, codegen), "verified"  # numba's own cache must not load it

    def _compute_digest(self, key: Any, signature: Any, payload: bytes) -> bytes:
        tuple_fields = [getattr(argument, "fields", None) for argument in signature]
        compiler = _KERNEL_OPTIONS, _INLINE_OPTIONS, np.__version__
        inputs = key, tuple_fields, compiler, list(_iter_dependencies(self._py_func, set()))
        return hashlib.sha256(repr(inputs).encode() + payload).digest()


def _iter_dependencies(function: Any, visited: set[Any]) -> Iterator[Any]:
    """The bytecode and the global constants of `function` and of all the kernels that it calls."""
    visited.add(function)
    yield function.__defaults__
    code_objects = [function.__code__]
    for code in code_objects:
        code_objects += [value for value in code.co_consts if isinstance(value, CodeType)]
        constants = [value for value in code.co_consts if not isinstance(value, CodeType)]
        yield code.co_code, code.co_names, constants
        namespaces = [function.__globals__]
        for namespace in namespaces:
            for value in [namespace[name] for name in code.co_names if name in namespace]:
                if isinstance(value, ModuleType):
                    is_internal = value.__name__.startswith(f"{__package__}.")
                    if is_internal and all(vars(value) is not other for other in namespaces):
                        namespaces.append(vars(value))
                elif is_jitted(value):
                    yield value.py_func.__qualname__
                    if value.py_func not in visited:
                        yield from _iter_dependencies(value.py_func, visited)
                elif callable(value):
                    yield getattr(value, "__name__", None), getattr(value, "_fields", None)
                else:
                    yield value.tolist() if isinstance(value, np.ndarray) else value
