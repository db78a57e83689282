"""A user's own function, named in a suite as `module:function` or `file.py:function`.

A long-lived process never runs an old version of a suite's code, or another suite's module of the same name.
"""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any

from litmus_pipeline.files.local_imports import find_module_files, with_imports
from litmus_pipeline.files.text import file_sha256
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256


@dataclass
class _Loaded:
    """What this process has loaded from one suite's folder."""

    folder: Path | None = None
    search_path: list[str] = field(default_factory=list)
    """`sys.path` before any of it was loaded."""
    digests: dict[Path, str | None] = field(default_factory=dict)
    """The files that the loaded code depends on, as they were when it was loaded."""
    modules: dict[Path, ModuleType] = field(default_factory=dict)


_loaded = _Loaded()
_loading = RLock()


def load_function(reference: str, folder: Path) -> Callable[..., Any]:
    """Import it from the suite's folder, or else from the installed packages."""
    name = reference.rpartition(":")[2]
    function = getattr(_module(reference, folder), name, None)
    if not callable(function):
        raise InputError(f"{reference}: there is no function `{name}` in that module.")
    return function  # type: ignore[no-any-return]


def code_sha256(reference: str, folder: Path) -> str:
    """The digest of the file that defines it, so that an edit shows."""
    load_function(reference, folder)
    return sha256(Path(inspect.getfile(_module(reference, folder))).read_bytes())


def imported_files(reference: str, folder: Path) -> set[Path]:
    """The other Python files of the suite's folder that a function's module imports."""
    name = reference.rpartition(":")[0]
    if (file := _file_of(name, folder)) is None:
        return with_imports(find_module_files(name, folder), folder)
    return with_imports([file], folder) - {file}


def watch(folder: Path, files: Iterable[Path]) -> None:
    """Have the folder's code loaded anew whenever one of these files changes, since it may read them."""
    with _loading:
        _switch_to(folder)
        if new := {file: _digest(file) for file in files if file not in _loaded.digests}:
            _loaded.digests |= new
            _unload()


def _module(reference: str, folder: Path) -> ModuleType:
    name = reference.rpartition(":")[0]
    if not name:
        raise InputError(f"`{reference}` does not name a function. Write it as `file.py:function`.")
    try:
        with _loading:
            _switch_to(folder)
            if any(_digest(file) != digest for file, digest in _loaded.digests.items()):
                _unload()
            file = _file_of(name, folder)
            new = imported_files(reference, folder) - _loaded.digests.keys()
            _forget_modules(new)  # the calling program may have imported them before an edit
            _loaded.digests |= {each: _digest(each) for each in [*new, *filter(None, [file])]}
            return _execute(file) if file else importlib.import_module(name)
    except (Exception, SystemExit) as error:  # a script's `sys.exit(0)` would read as an admit
        raise InputError(f"{reference} cannot be imported: {type(error).__name__}: {error}") from error


def _file_of(name: str, folder: Path) -> Path | None:
    """The file that is run by itself. None for a package or an installed module, which is imported."""
    if name.endswith(".py"):
        return folder / name
    return file if (file := folder / f"{name.replace('.', '/')}.py").is_file() else None


def _execute(file: Path) -> ModuleType:
    if file not in _loaded.modules:
        module = ModuleType(f"litmus_plugin_{sha256(str(file))[:16]}")
        module.__file__ = str(file)
        sys.modules[module.__name__] = module
        exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
        _loaded.modules[file] = module
    return _loaded.modules[file]


def _switch_to(folder: Path) -> None:
    """Make this the one suite folder that modules are imported from."""
    if folder != _loaded.folder:
        _unload()
        if left := _loaded.folder:
            kept = _loaded.search_path
            sys.path[:] = [
                entry for entry in sys.path if entry in kept or not Path(entry).is_relative_to(left)
            ]
        _loaded.folder, _loaded.search_path, _loaded.digests = folder, sys.path.copy(), {}
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # so that a file can import its neighbours


def _unload() -> None:
    _forget_modules(_loaded.digests)
    _loaded.modules.clear()
    _loaded.digests = {file: _digest(file) for file in _loaded.digests}


def _forget_modules(files: Iterable[Path]) -> None:
    """Make the next import of these files run them anew, with the packages that they belong to."""
    sources = {file.resolve() for file in files if file.suffix == ".py"}
    if not sources:
        return
    names, stale = {file.name for file in sources}, set()
    for name, module in sys.modules.copy().items():
        path = Path(str(inspect.getattr_static(module, "__file__", "")))
        if path.name in names and path.resolve() in sources and not name.startswith(("__", "litmus_plugin_")):
            stale.add(name.partition(".")[0])
    for name in [name for name in sys.modules.copy() if name.partition(".")[0] in stale]:
        del sys.modules[name]
    for file in sources:
        with suppress(OSError):  # Python trusts it after an edit of the same size in the same second
            Path(importlib.util.cache_from_source(str(file))).unlink()
    importlib.invalidate_caches()


def _digest(file: Path) -> str | None:
    with suppress(OSError):
        return file_sha256(file)
    return None
