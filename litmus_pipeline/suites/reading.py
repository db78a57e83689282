"""Reading a suite file, with errors that name the line and the key, and the manifest that it names."""

import re
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa
import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from litmus_pipeline.files.tables.values import normalize_name
from litmus_pipeline.files.text import display_path, read_text, suffix_of
from litmus_pipeline.files.yaml_text import TextLoader, parse_yaml
from litmus_pipeline.manifest.column_names import PART_COLUMNS, part_warning
from litmus_pipeline.manifest.parts import with_parts
from litmus_pipeline.manifest.reading import read_manifest
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.redaction import remember_secrets
from litmus_pipeline.model.source import TableFile
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.formats import LOG_FORMATS

_MAY_HOLD_SECRETS = frozenset({"headers", "params", "body", "session", "url", "api_key_env"})
"""No message quotes what is below these keys."""


def load_suite(path: Path) -> Suite:
    """Parse and validate a suite file. One InputError lists every problem in it."""
    place = display_path(path)
    if not path.is_file():
        raise InputError(f"{place}: there is no such suite file. `litmus init` writes one to start from.")
    plain, root = parse_yaml(read_text(path, limit=limits.YAML_BYTES), place)
    if not isinstance(plain, dict) or root is None:
        raise InputError(f"{place}: a suite is a YAML mapping with keys such as `name` and `categories`.")
    try:
        suite = Suite.model_validate(plain, context={"log_formats": LOG_FORMATS})
    except ValidationError as error:
        problems: dict[str, str] = {}
        for details in error.errors():
            where, cause = _describe_error(details, root, place)
            problems.setdefault(where, cause)  # a union reports one value once for each of its forms
        raise InputError("\n".join(f"{where}: {cause}" for where, cause in problems.items())) from None
    suite._file = path.absolute()
    for section in filter(None, [suite.target, suite.notify, *map(suite.judge_of, suite.categories)]):
        remember_secrets(section.model_dump(mode="json"))
    return suite


def _describe_error(error: ErrorDetails, root: yaml.Node, place: str) -> tuple[str, str]:
    """Return where one of pydantic's errors is (file, line and key), and its cause in our words."""
    line, keys = _locate(root, error["loc"])
    is_private = isinstance(error["input"], dict | list) or not _MAY_HOLD_SECRETS.isdisjoint(keys)
    given = "" if is_private else f", not {quoted(error['input'])}"
    if keys[:1] == ["notify"] and error["type"] != "value_error":  # any key or value there may be the URL
        keys = ["notify"]
        cause = "write this as {webhook_env: NAME}, naming the environment variable that holds the URL."
    elif error["type"] == "missing":
        keys.append(str(error["loc"][-1]))
        cause = "this key is required. Add it."
    elif error["type"] == "extra_forbidden":
        cause = f"there is no such key. {did_you_mean(keys[-1], _keys_at(Suite, keys[:-1]))}"
    elif error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] == "too_short":
        cause = "this is empty. Give at least one."
    elif error["type"] == "too_long":
        cause = f"this may have up to {error['ctx']['max_length']:,} items. Give fewer."
    elif error["type"] in ("model_type", "dict_type"):
        cause = f"this must be a mapping, written {{key: value}}{given}."
    elif error["input"] is None:
        cause = "this is empty. Fill it in."
    else:
        cause = f"{error['msg'].replace('Input should', 'this must')}{given}."
    if line:
        place += f", line {line}"
    if keys:
        # With no space after its colon, a key runs on into its value.
        names = [re.sub(r"(?s)([:=]).{8,}", r"\1...", key) for key in keys]
        place += f", `{'.'.join(names)}`"
    return place, cause


def _locate(node: yaml.Node, path: tuple[int | str, ...]) -> tuple[int | None, list[str]]:
    """Return the line of the deepest key of `path` that the file has, and the keys that lead to it."""
    line = None
    keys = []
    for step in path:
        if not isinstance(node, yaml.MappingNode):
            break
        for key, value in node.value:
            if key.value == step:
                line = key.start_mark.line + 1
                keys.append(key.value)
                node = value
                break
    return line, keys


def _keys_at(kind: Any, path: list[str]) -> list[str]:
    """Return the keys that the section at `path` may have."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        if not path:
            return list(kind.model_fields)
        field = kind.model_fields.get(path[0])
        return _keys_at(field.annotation, path[1:]) if field else []
    rest = path[1:] if getattr(kind, "__origin__", None) is dict else path
    return [key for part in get_args(kind) for key in _keys_at(part, rest)]


def read_suite_manifest(suite: Suite, *, sends_parts: bool = True) -> pa.Table | None:
    """Read the suite's probes, and warn of missing hashes and unread parts. None if it has no manifest.

    Without `sends_parts`, as in store format 1, `earlier_turns` and `images` are columns like any other.
    """
    if suite.manifest is None:
        return None
    path = suite.folder / suite.manifest.path
    read = read_manifest(path, suite.manifest, suite.categories)
    if read.unsealed:
        # Only the suite file tells `litmus seal` of a manifest's columns and encoding.
        to_seal = suite.file if suite.manifest.model_fields_set - {"path"} else path
        listener().say(
            f"{display_path(path)}: {read.unsealed} of {len(read.table)} probes have no payload_sha256, so "
            f"an edit would go unnoticed. Run `litmus seal {display_path(to_seal)}`."
        )
    is_live = sends_parts and suite.target is not None
    for name, filled in read.unread_parts.items():
        if not (is_live and normalize_name(name) in PART_COLUMNS):
            listener().say(part_warning(display_path(path), name, filled, len(read.table), is_live=is_live))
    return with_parts(read.table, path, suite.folder) if is_live else read.table


def locate_manifest(file: Path) -> tuple[Path, TableFile]:
    """Return a manifest's path, columns and encoding. `file` is the manifest, or a suite that names it."""
    if suffix_of(file) in (".yaml", ".yml"):
        document, _ = parse_yaml(read_text(file, limit=limits.YAML_BYTES), display_path(file), TextLoader)
        if isinstance(document, dict) and "categories" in document:
            spec = load_suite(file).manifest
            if spec is None:
                raise InputError(f"{display_path(file)}: this suite has no `manifest` to seal.")
            return file.parent / spec.path, spec
    return file, TableFile(path=file.name)
