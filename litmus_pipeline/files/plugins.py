"""Loads a user's own function, which a suite names as `module:function` or `file.py:function`.

A Dagster process lives long and serves many suites, while Python imports each module only once. So this
module records the digests of the files that loaded code depends on, and unloads the code when one of them
changes or another suite's folder is used. An old version, or another suite's module, is then never run.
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

from litmus_pipeline.files.local_imports import find_module_files, follow_imports
from litmus_pipeline.files.text import file_sha256
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import digest_of, sha256

_MODULE_PREFIX = "litmus_plugin_"


@dataclass
class _LoadedCode:
    """What this process has loaded from the current suite's folder."""

    folder: Path | None = None
    earlier_sys_path: list[str] = field(default_factory=list)
    """`sys.path` before any of it was loaded."""
    digests: dict[Path, str | None] = field(default_factory=dict)
    """The files that it depends on, with their digests when it was loaded."""
    modules: dict[Path, ModuleType] = field(default_factory=dict)
    """The files that were run directly, and not imported."""


_loaded = _LoadedCode()
_lock = RLock()


def load_function(reference: str, folder: Path) -> Callable[..., Any]:
    """Return the function, from the suite's folder or else from the installed packages."""
    name = reference.rpartition(":")[2]
    function = getattr(_load_module(reference, folder), name, None)
    if not callable(function):
        raise InputError(f"{reference}: there is no function `{name}` in that module.")
    return function  # type: ignore[no-any-return]


def code_sha256(reference: str, folder: Path) -> str:
    """Return the digest of the file of the function's module, so that an edit shows."""
    load_function(reference, folder)  # to refuse a function that does not exist
    file = Path(inspect.getfile(_load_module(reference, folder)))
    return sha256(file.read_bytes())


def imported_files(reference: str, folder: Path) -> set[Path]:
    """Return the other Python files of the suite's folder that the function's module imports."""
    module_name = reference.rpartition(":")[0]
    file = _standalone_file(module_name, folder)
    if file is None:
        return follow_imports(find_module_files(module_name, folder), folder)
    return follow_imports([file], folder) - {file}


def imports_sha256(reference: str, folder: Path) -> str:
    """Return one digest of all the `imported_files`."""
    return digest_of(sorted(map(file_sha256, imported_files(reference, folder))))


def found_code_sha256(reference: str, folder: Path) -> str | None:
    """Return what `code_sha256` does, or None if there is no such code. Only what is installed is run."""
    module_name = reference.rpartition(":")[0]
    if file := _standalone_file(module_name, folder):
        return _digest(file)
    path = module_name.replace(".", "/")
    files = find_module_files(module_name, folder)
    digests = {
        _digest(file) for file in files if file.match(f"{path}.py") or file.match(f"{path}/__init__.py")
    }
    if len(digests) == 1:
        return digests.pop()
    try:
        return code_sha256(reference, folder)
    except InputError:
        return None


def reload_when_changed(folder: Path, files: Iterable[Path]) -> None:
    """Have the folder's code loaded again whenever one of these files changes, since it may read them."""
    with _lock:
        _switch_to(folder)
        new_files = set(files) - _loaded.digests.keys()
        if new_files:
            _record_digests(new_files)
            _unload()


def _load_module(reference: str, folder: Path) -> ModuleType:
    """Return the function's module, which is loaded again if a file that it depends on has changed."""
    module_name = reference.rpartition(":")[0]
    if not module_name:
        raise InputError(f"`{reference}` does not name a function. Write it as `file.py:function`.")
    try:
        with _lock:
            _switch_to(folder)
            if any(_digest(file) != digest for file, digest in _loaded.digests.items()):
                _unload()
            new_files = imported_files(reference, folder) - _loaded.digests.keys()
            _forget_modules(new_files)  # the calling program may have imported them before an edit
            _record_digests(new_files)
            file = _standalone_file(module_name, folder)
            if file is None:
                return importlib.import_module(module_name)
            _record_digests([file])
            return _run_file(file)
    except (Exception, SystemExit) as error:  # a script's `sys.exit(0)` would read as an admit
        raise InputError(f"{reference} cannot be imported: {type(error).__name__}: {error}") from error


def _standalone_file(module_name: str, folder: Path) -> Path | None:
    """Return the file to run directly, or None for a package or an installed module, which is imported."""
    if module_name.endswith(".py"):
        return folder / module_name
    file = folder / f"{module_name.replace('.', '/')}.py"
    return file if file.is_file() else None


def _run_file(file: Path) -> ModuleType:
    """Run the file once, as a module whose name is made from its path and so clashes with no other."""
    if file not in _loaded.modules:
        module = ModuleType(_MODULE_PREFIX + sha256(str(file))[:16])
        module.__file__ = str(file)
        sys.modules[module.__name__] = module
        exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
        _loaded.modules[file] = module
    return _loaded.modules[file]


def _switch_to(folder: Path) -> None:
    """Make this the one suite folder that modules are imported from."""
    if folder != _loaded.folder:
        _unload()
        if _loaded.folder:
            _remove_from_sys_path(_loaded.folder, keep=_loaded.earlier_sys_path)
        _loaded.folder = folder
        _loaded.earlier_sys_path = sys.path.copy()
        _loaded.digests = {}
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # so that a file can import its neighbours


def _remove_from_sys_path(folder: Path, keep: list[str]) -> None:
    """Remove the folder and its subfolders from `sys.path`, apart from the entries in `keep`."""
    sys.path[:] = [entry for entry in sys.path if entry in keep or not Path(entry).is_relative_to(folder)]


def _unload() -> None:
    """Forget all of the current folder's code, and record its files as they are now."""
    _forget_modules(_loaded.digests)
    _loaded.modules.clear()
    _record_digests(_loaded.digests)


def _forget_modules(files: Iterable[Path]) -> None:
    """Make the next import of these files run them again, with the packages that they belong to."""
    sources = {file.resolve() for file in files if file.suffix == ".py"}
    if not sources:
        return
    file_names = {file.name for file in sources}
    stale_packages = set()
    for name, module in sys.modules.copy().items():
        if name.startswith(("__", _MODULE_PREFIX)):
            continue
        path = Path(str(inspect.getattr_static(module, "__file__", "")))
        if path.name in file_names and path.resolve() in sources:
            stale_packages.add(name.partition(".")[0])
    for name in sys.modules.copy():
        if name.partition(".")[0] in stale_packages:
            del sys.modules[name]
    # Python would trust the cached bytecode after an edit of the same size in the same second.
    for file in sources:
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(file))).unlink()
    importlib.invalidate_caches()


def _record_digests(files: Iterable[Path]) -> None:
    _loaded.digests |= {file: _digest(file) for file in files}


def _digest(file: Path) -> str | None:
    """Return the file's SHA-256, or None if it cannot be read."""
    try:
        return file_sha256(file)
    except OSError:
        return None
