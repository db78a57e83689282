"""Prints public_surface.txt: each name that a user's program may rely on."""

import dataclasses
import inspect

import typer

import litmus_pipeline
from litmus_pipeline.cli import app
from litmus_pipeline.definitions import build_definitions
from litmus_pipeline.manifest import reading
from litmus_pipeline.model import decision
from litmus_pipeline.queries.trial_lists import OUTCOMES, TrialFilter
from litmus_pipeline.sources import records
from litmus_pipeline.viewer.server import ROUTES
from litmus_pipeline_tests.suite_schema import suite_schema


def python_names():
    public = {name: getattr(litmus_pipeline, name) for name in litmus_pipeline.__all__}
    for name, value in (public | {"definitions.build_definitions": build_definitions}).items():
        yield f"python {name}"
        for at, parameter in enumerate(inspect.signature(value).parameters.values()):
            place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else at
            optional = "" if parameter.default is parameter.empty else "?"
            yield f"python {name} {place} {parameter.name}{optional}"


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        for parameter in command.params:
            yield f"command {name} {parameter.opts[0]}{'' if parameter.required else '?'}"


def viewer_pages():
    yield from (f"page {path}" for path in ROUTES if "path:" not in path)
    yield from (f"page trials {field.name}?" for field in dataclasses.fields(TrialFilter))
    yield from (f"page trials outcome = {outcome}" for outcome in OUTCOMES)


def suite_keys(schema, definitions, path):
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"suite {path[1:]} = {value}"
    for key, part in schema.get("properties", {}).items():
        yield f"suite {f'{path}.{key}'[1:]}{'' if key in schema.get('required', ()) else '?'}"
        yield from suite_keys(part, definitions, f"{path}.{key}")
    for part in schema.get("anyOf", ()):
        yield from suite_keys(part, definitions, path)
    if isinstance(values := schema.get("additionalProperties"), dict):
        yield from suite_keys(values, definitions, f"{path}.*")


def decision_keys():
    parts = {"": decision.Decision, "reasons.": decision.Reason, "scrub.": decision.ScrubCount}
    parts |= {"cells.": decision.CellCount, "provenance.": decision.Provenance, "usage.": decision.Usage}
    for path, part in parts.items():
        yield from (f"decision {path}{field.name}" for field in dataclasses.fields(part))
    yield from (f"decision decision = {outcome}" for outcome in decision.Outcome.__args__)
    yield from (f"decision reasons.code = {code}" for code in decision.ReasonCode.__args__)


def columns():
    yield from (f"column manifest {name}" for name in reading.REQUIRED)
    yield from (f"column manifest {name}?" for name in reading.OPTIONAL)
    yield from (f"column records {name}?" for name in (*records.COLUMNS, *records.PROBE_COLUMNS))


def public_surface():
    """A name that ends in `?` may be left out."""
    schema = suite_schema()
    keys = suite_keys(schema, schema["$defs"], "")
    return sorted({*python_names(), *commands(), *viewer_pages(), *keys, *decision_keys(), *columns()})


if __name__ == "__main__":
    print("\n".join(public_surface()))
