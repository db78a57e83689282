"""Parses YAML, refusing repeated keys, and nesting, aliases or numbers of values past the limits."""

from typing import Any

import yaml

from litmus_pipeline.files.json_text import TOO_DEEP
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted

_NODE_BYTES = 16
"""What each node adds to a document's size, besides its text."""
_NOT_YAML_ADVICE = (
    "Remove any control character, any `!!` tag that does not fit its value, and any huge number."
)


class Loader(yaml.CSafeLoader):
    """Reads keys and dates as text, so that a category may be called `no` or `007`."""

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
    """Reads every value as text too, apart from an empty one or `null`."""


def _construct_text(_: Loader, node: yaml.Node) -> Any:
    return node.value


for _kind in ("bool", "int", "float", "timestamp", "value"):
    TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", _construct_text)
Loader.add_constructor("tag:yaml.org,2002:timestamp", _construct_text)


def parse_yaml(text: str, place: str, loader: type[Loader] = Loader) -> tuple[Any, yaml.Node | None]:
    """Return the parsed value, and its root node, from which line numbers can be had."""
    try:
        _check_limits(text, place)
        reader = loader(text)
        root = reader.get_single_node()
        if root is None:
            return None, None
        return reader.construct_document(root), root
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        if error.problem_mark:
            place = f"{place}, line {error.problem_mark.line + 1}"
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{place}: {cause}. Correct the YAML there.") from error
    except (yaml.YAMLError, ValueError, TypeError, LookupError, OverflowError) as error:  # from odd values
        raise InputError(f"{place}: this is not valid YAML. {_NOT_YAML_ADVICE}") from error


def _check_limits(text: str, place: str) -> None:
    """Refuse deep nesting, too many values and aliases that expand too far, without building anything."""
    size = 0  # of the document so far, with its aliases written out
    alias_size = values = 0
    open_nodes: list[tuple[str | None, int]] = []  # each one's anchor, and `size` at its start
    anchor_sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        values += not isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, size))
            anchor_sizes[event.anchor] = limits.YAML_ALIAS_BYTES + 1  # an alias inside itself never ends
            size += _NODE_BYTES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            anchor_sizes[anchor] = size - start
        elif isinstance(event, yaml.ScalarEvent):
            anchor_sizes[event.anchor] = len(event.value) + _NODE_BYTES
            size += anchor_sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += anchor_sizes.get(event.anchor, 0)
            alias_size += anchor_sizes.get(event.anchor, 0)
        if len(open_nodes) > limits.NESTING_DEPTH:
            cause = TOO_DEEP
        elif alias_size > limits.YAML_ALIAS_BYTES:
            cause = f"its aliases expand past the limit of {limits.YAML_ALIAS_BYTES >> 20} MiB. Use fewer."
        elif values > limits.YAML_VALUES:
            cause = f"it is over the limit of {limits.YAML_VALUES:,} keys and values. Save it as JSON Lines."
        else:
            continue
        line = event.start_mark.line + 1 if event.start_mark else 1
        raise InputError(f"{place}, line {line}: {cause}")
