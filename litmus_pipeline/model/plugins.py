"""A user's own function, named in a suite as `module:function` or `file.py:function`."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256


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


def _module(reference: str, folder: Path) -> ModuleType:
    name = reference.rpartition(":")[0]
    if not name:
        raise InputError(f"`{reference}` does not name a function. Write it as `file.py:function`.")
    file = folder / (name if name.endswith(".py") else f"{name.replace('.', '/')}.py")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # so that the file can import its neighbours
    try:
        if name.endswith(".py") or file.is_file():
            return _execute(file, file.read_bytes())
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:  # a script's `sys.exit(0)` would read as an admit
        raise InputError(f"{reference} cannot be imported: {type(error).__name__}: {error}") from error


@cache
def _execute(file: Path, code: bytes) -> ModuleType:
    """Keyed by content, so a long-lived process never runs an old version or another suite's file."""
    module = ModuleType(f"litmus_plugin_{sha256(str(file).encode() + code)[:16]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    exec(compile(code, file, "exec"), module.__dict__)
    return module
