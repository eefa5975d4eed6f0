"""The Numba options and the on-disk cache that all geometry kernels share."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])

# Fast math without the flags that assume finite values: NaN and inf have a meaning in depth images.
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "arcp", "nsz", "reassoc", "afn"},
}
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from isovist_wm_ros([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def compile_kernel(function: Function) -> Function:
    """Return `function` compiled on first use, cached on disk and releasing the GIL."""
    return _compile(function)


def compile_inline(function: Function) -> Function:
    """Return `function` inlined into the kernels that call it, so that their loops vectorize."""
    return _compile(function, inline="always")


def compile_loop(function: Function) -> Function:
    """Return a kernel that cannot allocate arrays, and so counts no references to its arguments.

    Reference counting can triple the time of a loop that passes many arrays to other kernels.
    """
    return _compile(function, _nrt=False)


def _compile(function: Function, **options: Any) -> Function:
    # Numba invalidates a cache entry only if the kernel's own file changes, although the entry
    # includes callees and constants from other files. The qualified name is part of its key.
    function.__qualname__ += f"_{_hash_sources(Path(function.__code__.co_filename))}"
    return cast(Function, numba.njit(**_OPTIONS, **options)(function))


@cache
def _hash_sources(path: Path) -> str:
    """Return a digest of a module and of the package modules that it imports, transitively."""
    digest, paths = hashlib.sha256(), [path]
    for current in paths:
        source, imports = _read_module(current)
        digest.update(source)
        paths += [imported for imported in imports if imported not in paths]
    return digest.hexdigest()[:12]


@cache
def _read_module(path: Path) -> tuple[bytes, list[Path]]:
    """Return a module's source, and the files that its top-level package imports name."""
    source, imports = path.read_bytes(), []
    for module, names in _IMPORT.findall(source.decode()):
        base = _PACKAGE_DIRECTORY.joinpath(*module.split("."))
        if base.is_dir():
            imports += [base / f"{name}.py" for name in ("__init__", *re.findall(r"\w+", names))]
        else:
            imports.append(base.with_suffix(".py"))
    return source, [imported for imported in imports if imported.is_file()]
