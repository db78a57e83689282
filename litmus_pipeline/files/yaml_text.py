"""YAML, read within the limits, with no repeated keys and with line numbers at hand."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted

_NODE_BYTES = 16


class Loader(yaml.CSafeLoader):
    """Keys stay as they were typed, so a category may be called `no` or `007`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be plain text", problem_mark=key.start_mark)
            if key.value in seen:
                problem = f"the key {quoted(key.value)} is repeated"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep=True) for key, value in node.value}


class TextLoader(Loader):
    """Values stay as they were typed too, apart from an empty one or `null`."""


def _as_typed(_: Loader, node: yaml.Node) -> Any:
    return node.value


for _kind in ("bool", "int", "float", "timestamp", "value"):
    TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", _as_typed)
Loader.add_constructor("tag:yaml.org,2002:timestamp", _as_typed)


def parse_yaml(text: str, place: str, loader: type[Loader] = Loader) -> tuple[Any, yaml.Node | None]:
    """The value, and the tree of nodes that knows its lines."""
    with _explained(place):
        _check_limits(text, place)
        reader = loader(text)
        root = reader.get_single_node()
        return (reader.construct_document(root) if root else None), root


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{place}{line}: {cause}. Correct the YAML there.") from error
    except (yaml.YAMLError, ValueError, TypeError, LookupError) as error:  # the last three are of `!!` tags
        raise InputError(f"{place}: this is not valid YAML ({error}). Correct it.") from error


def _check_limits(text: str, place: str) -> None:
    """Walks the events, which needs no recursion and expands nothing."""
    size = added = 0
    open_nodes: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, size))
            anchored[event.anchor] = limits.YAML_ALIAS_BYTES + 1  # an alias inside itself never ends
            size += _NODE_BYTES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            anchored[anchor] = size - start
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + _NODE_BYTES
            size += anchored[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += anchored.get(event.anchor, 0)
            added += anchored.get(event.anchor, 0)
        if len(open_nodes) > limits.NESTING_DEPTH:
            cause = f"it is nested more than {limits.NESTING_DEPTH} deep, which is the limit. Flatten it."
        elif added > limits.YAML_ALIAS_BYTES:
            cause = f"its aliases expand past the limit of {limits.YAML_ALIAS_BYTES >> 20} MiB. Use fewer."
        else:
            continue
        raise InputError(f"{place}, line {event.start_mark.line + 1 if event.start_mark else 1}: {cause}")
