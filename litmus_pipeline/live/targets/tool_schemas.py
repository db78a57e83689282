"""An MCP tool's schemas: whether a planted result fits one, and harmless values for a preflight."""

from collections.abc import Iterator
from typing import Any

from litmus_pipeline.model.slots import as_text
from litmus_pipeline.model_apis.base import JsonObject

_TEXT = "opening hours"
_PLAIN_VALUES = {"string": _TEXT, "integer": 1, "number": 1, "boolean": False}
_DEEPEST = 8


def fits_schema(value: Any, schema: JsonObject, planted: str) -> bool:
    """True if the schema allows the value, and gives the `planted` text in it no format, such as a date's."""
    # These are slow to import.
    from jsonschema import Draft202012Validator, ValidationError, validators
    from referencing import Registry

    def refuse_format(validator: Any, name: str, instance: Any, part: Any) -> Iterator[ValidationError]:
        if instance == planted:
            yield ValidationError(name)

    strict = validators.extend(Draft202012Validator, {"format": refuse_format})  # type: ignore[no-untyped-call]
    plain = {key: part for key, part in schema.items() if key != "$schema"}  # which would swap the validator
    try:
        return bool(strict(plain, registry=Registry()).is_valid(value))  # so that it fetches no reference
    except Exception:  # a broken schema forbids nothing
        return True


def example_arguments(tool: JsonObject) -> JsonObject:
    schema = tool.get("inputSchema") or {}
    return _example(schema, schema) or {}


def example_result(tool: JsonObject) -> JsonObject:
    schema = tool.get("outputSchema")
    if not schema:
        return {"content": [{"type": "text", "text": _TEXT}]}
    value = _example(schema, schema)
    return {"content": [{"type": "text", "text": as_text(value)}], "structuredContent": value}


def _example(schema: Any, root: JsonObject, depth: int = 0) -> Any:
    """Return a value of the schema's type. Bounds and patterns are not heeded."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return None
    if "$ref" in schema:
        return _example(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), root, depth + 1)
    if "const" in schema or schema.get("enum"):
        return schema["const"] if "const" in schema else schema["enum"][0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _example(choices[0], root, depth + 1)
    kind = schema.get("type", "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "array":
        return [_example(schema.get("items", {}), root, depth + 1)]
    if kind == "object":
        others = schema.get("additionalProperties", True)
        fields = schema.get("properties", {"text": {} if others is True else others} if others else {})
        return {name: _example(each, root, depth + 1) for name, each in fields.items()}
    return _PLAIN_VALUES.get(kind)
