"""The on-disk cache of compiled kernels.

numba's own cache notices changes only in a kernel's file, and raises when it cannot write. This cache is also keyed
on the modules that the file imports, and compiles in memory when the disk is unusable.
"""

import contextlib
import hashlib
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from importlib.util import resolve_name
from typing import Any
lazy from unittest.mock import patch

from numba.core.caching import CompileResultCacheImpl, FunctionCache, NullCache

_CACHE_FILE_ERRORS = (OSError, EOFError, pickle.UnpicklingError)
# Parsing each module with `ast` would slow down every start-up. A false match only adds a dependency.
_IMPORT_STATEMENT = re.compile(r"\n *(?:lazy )?(?:from ([\w.]+) )?import (\([^)]*|[^#\n]*)")
_IMPORT_TARGET = re.compile(r"([\w.*]+)(?: as \w+)?")


@cache
def _find_source_file(module_name: str) -> Traversable | None:
    """Return a module's source file without importing it, or None if `module_name` is not a module."""
    package_name, *parts = module_name.split(".")
    root = files(sys.modules[package_name])
    candidates = [root.joinpath(*parts, "__init__.py")]
    if parts:
        candidates.append(root.joinpath(*parts[:-1], f"{parts[-1]}.py"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


@cache
def _scan_module(module_name: str) -> tuple[str, frozenset[str]]:
    """Return a module's source, and the names of the modules of its top-level package that it imports."""
    source_file = _find_source_file(module_name)
    if source_file is None:
        return "", frozenset()
    source = source_file.read_text("utf-8")
    parent_name = module_name if source_file.name == "__init__.py" else module_name.rpartition(".")[0]
    package_name = module_name.partition(".")[0]
    imported_names = set()
    for origin, targets in _IMPORT_STATEMENT.findall(f"\n{source}"):
        for target in _IMPORT_TARGET.findall(targets):
            name = f"{resolve_name(origin, parent_name)}.{target}" if origin else target
            if name.partition(".")[0] == package_name:
                # `from a import b` imports either the module a.b or an attribute of a.
                imported_names.add(name if _find_source_file(name) else name.rpartition(".")[0])
    return source, frozenset(imported_names)


@cache
def compute_dependency_digest(module_name: str) -> str:
    """Hash the source of a module and of every module of its package that it imports, directly or not."""
    sources: dict[str, str] = {}
    pending_names = [module_name]
    while pending_names:
        name = pending_names.pop()
        if name not in sources:
            sources[name], imported_names = _scan_module(name)
            pending_names.extend(imported_names)
    return hashlib.sha256("\0".join(sources[name] for name in sorted(sources)).encode()).hexdigest()[:16]


class _FaultTolerantCache(FunctionCache):
    """A cache that treats an unreadable entry as a miss, and skips an entry that cannot be written."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with contextlib.suppress(*_CACHE_FILE_ERRORS):
            return super().load_overload(signature, target_context)
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with contextlib.suppress(*_CACHE_FILE_ERRORS):
            super().save_overload(signature, compile_result)


class _DependencyKeyedCacheImpl(CompileResultCacheImpl):
    """A cache implementation that puts the dependency digest in the file names.

    numba writes an index before its data file, so with a digest only in the index, a failed write would leave a
    current index that points to stale code.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        # Hashing at import matches the digest to the loaded code even if the package is upgraded during a job.
        self._digest = compute_dependency_digest(function.__module__)
        super().__init__(function)

    @property
    def filename_base(self) -> str:
        return f"{super().filename_base}.{self._digest}"


class _KernelCache(_FaultTolerantCache):
    _impl_class: Any = _DependencyKeyedCacheImpl


def create_cache(function: Callable[..., object], cache_class: type[FunctionCache] = _KernelCache) -> Any:
    """Return the cache for a function's dispatcher, or a null cache if no cache directory is writable."""
    try:
        return cache_class(function)
    except RuntimeError:  # numba's "no locator available"
        return NullCache()


@contextlib.contextmanager
def tolerate_cache_errors() -> Iterator[None]:
    """Give a fault-tolerant cache to the functions that another library decorates with `cache=True` in this block."""

    def create_library_cache(function: Callable[..., object]) -> Any:
        return create_cache(function, _FaultTolerantCache)

    with (
        patch("numba.core.dispatcher.FunctionCache", create_library_cache),
        patch("numba.np.ufunc.ufuncbuilder.FunctionCache", create_library_cache),
    ):
        yield
