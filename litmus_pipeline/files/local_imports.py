"""Finds the Python files in a suite's folder that a module imports, by reading its code.

These files are frozen with an evaluation, so that an edit to any of them shows. Where the code does not say
exactly what it imports, every file that it may import is counted.
"""

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

_OWN_PACKAGE = __name__.partition(".")[0]
_IMPORT_FUNCTIONS = ("import_module", "__import__")
_ANY_MODULE = "*"
_RUNS_A_FILE = re.compile(rb"spec_from_file_location|SourceFileLoader|run_path")
_EXTENDS_SYS_PATH = re.compile(rb"sys\.path|addsitedir")
_PATH_PART = re.compile(rb"""(?<=["'/\\])\w[\w.-]{0,99}(?=["'/\\])""")
"""A word between quotes or slashes, such as `lib` and `tools.py` in `"lib/tools.py"`."""


class _Import(NamedTuple):
    level: int
    """The number of leading dots: 0 for an absolute import."""
    name: str
    """A dotted name that may be a module. A last part of `*` stands for each module of the package."""


def follow_imports(files: list[Path], folder: Path, extra_roots: frozenset[Path] = frozenset()) -> set[Path]:
    """Return these files and all that they import from the folder: directly or not, and inside functions too.

    `extra_roots` are the subfolders that some of those files may put on `sys.path`.
    """
    start_folders = {file.parent for file in files}
    found: set[Path] = set()
    waiting = list(files)
    while waiting:
        file = waiting.pop()
        if file in found:
            continue
        found.add(file)
        code = file.read_bytes()
        if _RUNS_A_FILE.search(code):
            waiting += [
                path for path in _paths_named_in(file, folder) if path.suffix == ".py" and path.is_file()
            ]
        if _EXTENDS_SYS_PATH.search(code):
            roots = {path for path in _paths_named_in(file, folder) if path.is_dir()}
            if not roots <= extra_roots:  # start again, since the files done so far may import from these
                return follow_imports(files, folder, extra_roots | roots)
        script_folders = tuple(each for each in {file.parent, *start_folders} if not _is_package(each))
        for level, name in _parse_imports(code):
            if level == 0:
                waiting += find_module_files(name, folder, script_folders)
                for root in extra_roots:
                    waiting += _module_files(name, root)
            elif level <= len(file.parents):
                package = file.parents[level - 1]
                waiting += _module_files(name, package) + _module_files("__init__", package)
    return found


def find_module_files(name: str, folder: Path, script_folders: tuple[Path, ...] = ()) -> list[Path]:
    """Return the user's files that an absolute import of `name` would run.

    They are looked for in the suite's folder and the `script_folders`, or else in a subfolder such as `src`.
    `sys.path` plays no part, so that every process finds the same files.
    """
    top_package = name.partition(".")[0]
    if top_package == _OWN_PACKAGE:
        return []
    files = [file for root in (folder, *script_folders) for file in _module_files(name, root)]
    if files or top_package in sys.stdlib_module_names:
        return files
    for subfolder in folder.glob("[!.]*/"):
        with suppress(PermissionError):
            if _is_package(subfolder):
                continue
            found = _module_files(name, subfolder)
            if found and not any(subfolder.glob("*.dist-info")):  # pip leaves these where it installs
                files += found
    return files


def _module_files(name: str, root: Path) -> list[Path]:
    """Return the files that importing a dotted name from `root` would run: its packages' and its own."""
    files: list[Path] = []
    path = root
    for part in filter(None, name.split(".")):
        if part == _ANY_MODULE:
            return [*files, *path.glob("[!.]*.py"), *path.glob("[!.]*/__init__.py")]
        path /= part
        module_file = path.with_name(f"{part}.py")
        if _is_package(path):
            files.append(path / "__init__.py")
        elif module_file.is_file():
            files.append(module_file)
    return files


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _paths_named_in(file: Path, folder: Path) -> list[Path]:
    """Return the paths below `folder`, or the file's own, whose every part is in a string of the file."""
    words = {word.decode() for word in _PATH_PART.findall(file.read_bytes())}
    found = []
    waiting = [folder, file.parent]
    while waiting:
        parent = waiting.pop()
        with suppress(OSError):
            children = [parent / word for word in words if (parent / word).exists()]
            found += children
            waiting += [child for child in children if child.is_dir() and not child.is_symlink()]
    return found


@lru_cache(maxsize=4096)
def _parse_imports(code: bytes) -> list[_Import]:
    """Return every import in the code, or none if it cannot be parsed."""
    try:
        return [found for node in ast.walk(ast.parse(code)) for found in _imports_in(node)]
    except (SyntaxError, ValueError):
        return []


def _imports_in(node: ast.AST) -> Iterator[_Import]:
    """Yield what this node imports, if it is an import statement or a call such as `import_module(...)`."""
    match node:
        case ast.Import(names=aliases):
            for alias in aliases:
                yield _Import(0, alias.name)
        case ast.ImportFrom(module=module, names=aliases, level=level):
            for alias in aliases:
                yield _Import(level, f"{module or ''}.{alias.name}")
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called)) if called in _IMPORT_FUNCTIONS:
            arguments = node.args + [keyword.value for keyword in node.keywords if keyword.arg == "name"]
            if arguments:
                name = _module_name_in(arguments[0])
                without_dots = name.lstrip(".")
                yield _Import(len(name) - len(without_dots), without_dots)
                if name == _ANY_MODULE:  # the computed name may start with the caller's own package
                    yield _Import(1, name)


def _module_name_in(argument: ast.expr) -> str:
    """Return the module name that an argument gives. A computed one, as `f"tools.{x}"`, gives `tools.*`."""
    match argument:
        case ast.Constant(value=str(name)):
            return name
        case (
            ast.JoinedStr(values=[start, *_])
            | ast.BinOp(left=start)
            | ast.Call(func=ast.Attribute(value=start, attr="format"))
        ):
            package, dot, _ = _module_name_in(start).rpartition(".")
            return package + dot + _ANY_MODULE
    return _ANY_MODULE
