"""The decorator of every kernel: numba's `njit`, with a cache that never outlasts the code in it.

numba checks only the file that defines a kernel, though it compiles in what the kernel takes from other files.
"""

import ast
import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import config, njit
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler_lock import global_compiler_lock


def kernel(signatures: Sequence[Any] = (), *, inline: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """With `signatures`, its first call compiles those and no others, and only Python may call it.

    An `inline` kernel is for other kernels to call.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = njit(nogil=True, forceinline=inline, no_cfunc_wrapper=True)(function)
        if config.DISABLE_JIT or inline:
            return compiled
        with suppress(RuntimeError):  # numba found no folder that it may write, so each process compiles for itself.
            compiled._cache = _Cache(function)
        return _Declared(compiled, signatures) if signatures else compiled

    return decorate


def compile_declared(module: str) -> None:
    """Compile, or load from the cache, those of a module's kernels that have signatures."""
    for each in list(vars(sys.modules[module]).values()):
        if isinstance(each, _Declared):
            each.compile()


class _Declared:
    """Compiling at import would make a query wait for kernels that it never calls."""

    def __init__(self, dispatcher: Any, signatures: Sequence[Any]) -> None:
        self._dispatcher = dispatcher
        self._signatures = signatures

    def __call__(self, *arguments: Any) -> Any:
        if self._signatures:
            self.compile()
        return self._dispatcher(*arguments)

    def compile(self) -> None:
        with global_compiler_lock:
            for signature in self._signatures:
                self._dispatcher.compile(signature)
            self._dispatcher.disable_compile()
            self._signatures = ()


class _CacheFiles(CompileResultCacheImpl):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._digest = _digest(function.__module__)
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        """Each version has files of its own, so that two which share a folder cannot load each other's code."""
        return super().get_filename_base(f"{fullname}-{self._digest}", abiflags)


class _Cache(FunctionCache):
    _impl_class = _CacheFiles

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk must not fail the query.
            super().save_overload(signature, compiled)


@cache
def _digest(module: str) -> str:
    """Of a module's source, and that of every module of Cutline's that it imports, directly or not."""
    found, waiting = set[str](), {module}
    while waiting:
        found |= waiting
        waiting = {name for each in waiting for name in _imports(each)} - found
    return hashlib.sha256(b"\0".join(map(_source, sorted(found)))).hexdigest()[:16]


@cache
def _imports(module: str) -> set[str]:
    """A kernel sees only globals, so an import inside a function does not count."""

    def names() -> Iterator[str]:
        for node in ast.parse(_source(module)).body:
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))

    return {name for name in names() if name.startswith("cutline") and name in sys.modules}


@cache
def _source(module: str) -> bytes:
    return Path(str(sys.modules[module].__file__)).read_bytes()
