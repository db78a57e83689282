"""The Python files in a suite's folder that a module imports, found by reading its code."""

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_OWN_PACKAGE = __name__.partition(".")[0]
_IMPORTERS = ("import_module", "__import__")
_ANY_MODULE = "*"
_RUNS_A_FILE = re.compile(rb"spec_from_file_location|SourceFileLoader|run_path")
_EXTENDS_THE_PATH = re.compile(rb"sys\.path|addsitedir")
_PATH_PART = re.compile(rb"""(?<=["'/\\])\w[\w.-]{0,99}(?=["'/\\])""")


def module_files(name: str, root: Path) -> list[Path]:
    """The files that importing a dotted name from this folder would run: its packages' and its own.

    A name that ends in `*` stands for each module of its package.
    """
    files: list[Path] = []
    for part in filter(None, name.split(".")):
        if part == _ANY_MODULE:
            return [*files, *root.glob("[!.]*.py"), *root.glob("[!.]*/__init__.py")]
        root /= part
        files += [file for file in (root / "__init__.py", root.with_name(f"{part}.py")) if file.is_file()][:1]
    return files


def find_module_files(name: str, folder: Path, beside: tuple[Path, ...] = ()) -> list[Path]:
    """As `module_files`, from the suite's folder and those `beside`, or else from a subfolder such as `src`.

    `sys.path` plays no part, so that every process finds the same files.
    """
    top = name.partition(".")[0]
    if top == _OWN_PACKAGE:
        return []
    files = [file for root in (folder, *beside) for file in module_files(name, root)]
    if files or top in sys.stdlib_module_names:
        return files
    for root in folder.glob("[!.]*/"):
        with suppress(PermissionError):
            found = [] if (root / "__init__.py").is_file() else module_files(name, root)
            if found and not any(root.glob("*.dist-info")):  # which pip leaves where it installs
                files += found
    return files


def with_imports(files: list[Path], folder: Path, added: frozenset[Path] = frozenset()) -> set[Path]:
    """These files, and all that they import from the folder: directly or not, and inside functions too.

    `added` are the subfolders that some of them may put on `sys.path`.
    """
    homes = {file.parent for file in files}
    found, waiting = set[Path](), list(files)
    while waiting:
        if (file := waiting.pop()) in found:
            continue
        found.add(file)
        code = file.read_bytes()
        if _RUNS_A_FILE.search(code):
            waiting += [path for path in _spelled_in(file, folder) if path.suffix == ".py" and path.is_file()]
        if _EXTENDS_THE_PATH.search(code) and (
            new := {*filter(Path.is_dir, _spelled_in(file, folder))} - added
        ):
            return with_imports(files, folder, added | new)
        beside = tuple(home for home in {file.parent, *homes} if not (home / "__init__.py").is_file())
        for level, name in _imports_of(code):
            if level == 0:
                waiting += find_module_files(name, folder, beside)
                waiting += [each for root in added for each in module_files(name, root)]
            elif level <= len(file.parents):
                package = file.parents[level - 1]
                waiting += module_files(name, package) + module_files("__init__", package)
    return found


def _spelled_in(file: Path, folder: Path) -> list[Path]:
    """The paths below the folder, or the file's own, each of whose parts stands in a string of the file."""
    words = {word.decode() for word in _PATH_PART.findall(file.read_bytes())}
    found, waiting = [], [folder, file.parent]
    while waiting:
        parent = waiting.pop()
        with suppress(OSError):
            children = [parent / word for word in words if (parent / word).exists()]
            found += children
            waiting += [child for child in children if child.is_dir() and not child.is_symlink()]
    return found


@lru_cache(maxsize=4096)
def _imports_of(code: bytes) -> list[tuple[int, str]]:
    """Each name that may be a module, after the number of dots that lead it. Broken code has none."""
    try:
        return [found for node in ast.walk(ast.parse(code)) for found in _imported_by(node)]
    except (SyntaxError, ValueError):
        return []


def _imported_by(node: ast.AST) -> Iterator[tuple[int, str]]:
    match node:
        case ast.Import(names=names):
            yield from ((0, alias.name) for alias in names)
        case ast.ImportFrom(module=module, names=names, level=level):
            yield from ((level, f"{module or ''}.{alias.name}") for alias in names)
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=args, keywords=keywords):
            arguments = [*args, *(keyword.value for keyword in keywords if keyword.arg == "name")]
            if called in _IMPORTERS and arguments:
                name = _name_in(arguments[0])
                yield len(name) - len(name.lstrip(".")), name.lstrip(".")
                if name == _ANY_MODULE:  # it may start with the name of the caller's own package
                    yield 1, name


def _name_in(argument: ast.expr) -> str:
    """The module that an importer is asked for. A computed name may be any in the package that starts it."""
    match argument:
        case ast.Constant(value=str(name)):
            return name
        case (
            ast.JoinedStr(values=[start, *_])
            | ast.BinOp(left=start)
            | ast.Call(func=ast.Attribute(value=start, attr="format"))
        ):
            package, dot, _ = _name_in(start).rpartition(".")
            return package + dot + _ANY_MODULE
    return _ANY_MODULE
