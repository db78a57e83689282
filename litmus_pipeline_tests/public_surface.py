"""Prints public_surface.txt: each name that a user's program may rely on."""

import ast
import dataclasses
import inspect
import re
from pathlib import Path
from typing import get_args

import typer

import litmus_pipeline
from litmus_pipeline.cli import app, terminal
from litmus_pipeline.definitions import build_definitions
from litmus_pipeline.files.locations import bundled_data
from litmus_pipeline.live.environment import WorldTrial
from litmus_pipeline.live.judges.base import JudgedTrial
from litmus_pipeline.live.targets.agent_episode import AgentTrial
from litmus_pipeline.manifest import reading
from litmus_pipeline.manifest.column_names import PART_COLUMNS
from litmus_pipeline.model import decision, vocabulary
from litmus_pipeline.model.suite import ENVIRONMENT_FUNCTIONS
from litmus_pipeline.orchestration.launching import LaunchConfig
from litmus_pipeline.orchestration.old_runs import OldRunsConfig
from litmus_pipeline.queries.results import Results
from litmus_pipeline.queries.trial_lists import OUTCOMES, TrialFilter
from litmus_pipeline.release.attestation import Statement
from litmus_pipeline.sources import records
from litmus_pipeline.verification.transforms import BUILT_IN
from litmus_pipeline.viewer.server import ROUTES
from litmus_pipeline_tests.public_outputs import outputs
from litmus_pipeline_tests.suite_schema import suite_schema

SOURCE = Path(litmus_pipeline.__file__).parent
NAMES_IN_SOURCE = {
    "variable": r'"(LITMUS_[A-Z_]+|DAGSTER_HOME)"',
    "route": r'"(/_litmus/[\w/-]+)"',
    "header": r'"(x-litmus-[\w-]+)"',
    "dagster tag": r'"(litmus/\w+)"',
}


def parameters(name, function):
    yield name
    given = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for at, parameter in enumerate(given):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else at
        optional = "" if parameter.default is parameter.empty else "?"
        yield f"{name} {place} {parameter.name}{optional}"


def members(name, kind):
    """The public fields, attributes, properties and methods of a class's instances."""
    found = {each.name for each in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for node in ast.walk(ast.parse(inspect.getsource(kind))):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            found |= {node.attr} if ast.unparse(node.value) == "self" else set()
    for member in (each for each in found.union(vars(kind)) if not each.startswith("_")):
        value = vars(kind).get(member)
        yield from (
            parameters(f"{name}.{member}", value) if inspect.isfunction(value) else [f"{name}.{member}"]
        )


def python_names():
    public = {name: getattr(litmus_pipeline, name) for name in litmus_pipeline.__all__}
    for name, value in (public | {"definitions.build_definitions": build_definitions}).items():
        yield from parameters(f"python {name}", value)
        if inspect.isclass(value):
            yield from members(f"python {name}", value)
    yield from members("python load()", Results)
    yield from parameters("python evaluate().to_dict", decision.Decision.to_dict)


def given_to_users_code():
    for role, kind in {"agent": AgentTrial, "environment": WorldTrial, "judge": JudgedTrial}.items():
        yield from members(f"{role} trial", kind)
    yield from (f"environment {function}" for function in ENVIRONMENT_FUNCTIONS)


def commands():
    root = typer.main.get_command(app)
    for name, command in {"litmus": root, **root.commands}.items():
        yield f"command {name}"
        for parameter in command.params:
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"command {name} {flag}{'' if parameter.required else '?'}"
    codes = terminal.EXIT_CODES | {"bad input": terminal.EXIT_BAD_INPUT, "failure": terminal.EXIT_FAILURE}
    yield from (f"exit {meaning} = {code}" for meaning, code in codes.items())


def names_in_source():
    source = "".join(path.read_text(encoding="utf-8") for path in SOURCE.rglob("*.py"))
    for kind, pattern in NAMES_IN_SOURCE.items():
        yield from (f"{kind} {name}" for name in re.findall(pattern, source))


def dagster_names():
    definitions = build_definitions(suites=bundled_data() / "starter")
    for asset in definitions.assets:
        for spec in asset.specs:
            yield f"dagster asset {spec.key.to_user_string()}"
            dimensions = getattr(spec.partitions_def, "partitions_defs", [spec.partitions_def])
            yield from (f"dagster asset {spec.key.to_user_string()} by {each.name}" for each in dimensions)
        yield from (f"dagster check {check.name}" for check in asset.check_specs)
    for kind in ("job", "sensor", "schedule"):
        yield from (f"dagster {kind} {each.name}" for each in getattr(definitions, f"{kind}s"))
    yield from (f"dagster resource {name}" for name in definitions.resources)
    for step, config in {"manifest": LaunchConfig, "backfill_old_runs": OldRunsConfig}.items():
        for name, field in config.model_fields.items():
            yield f"dagster config {step} {name}{'' if field.is_required() else '?'}"


def viewer_pages():
    yield from (f"page {path}" for path in ROUTES if "path:" not in path)
    yield from (f"page trials {field.name}?" for field in dataclasses.fields(TrialFilter))
    yield from (f"page trials outcome = {outcome}" for outcome in OUTCOMES)
    for path in (SOURCE / "viewer").glob("*.py"):
        keys = re.findall(r'(?:query\.get\(|\(query, )"(\w+)"', path.read_text(encoding="utf-8"))
        yield from (f"page query {key}?" for key in keys)


def schema_keys(name, schema, definitions=None, path=""):
    definitions = definitions or schema["$defs"]
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{name} {path[1:]} = {value}"
    for key, part in schema.get("properties", {}).items():
        yield f"{name} {f'{path}.{key}'[1:]}{'' if key in schema.get('required', ()) else '?'}"
        yield from schema_keys(name, part, definitions, f"{path}.{key}")
    for part in [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]:
        yield from schema_keys(name, part, definitions, path)
    if isinstance(values := schema.get("additionalProperties"), dict):
        yield from schema_keys(name, values, definitions, f"{path}.*")


def words():
    """The closed sets of values that a decision, a stored table or a suite may hold."""
    for name, value in vars(vocabulary).items():
        yield from (f"value {name} = {word}" for word in get_args(value))
    yield from (f"value transform = {name}" for name in BUILT_IN)


def decision_keys():
    parts = {"": decision.Decision, "reasons.": decision.Reason, "scrub.": decision.ScrubCount}
    parts |= {"cells.": decision.CellCount, "provenance.": decision.Provenance, "usage.": decision.Usage}
    for path, part in parts.items():
        yield from (f"decision {path}{field.name}" for field in dataclasses.fields(part))
    yield from (f"decision decision = {outcome}" for outcome in decision.Outcome.__args__)
    yield from (f"decision reasons.code = {code}" for code in decision.ReasonCode.__args__)


def columns():
    yield from (f"column manifest {name}" for name in reading.REQUIRED)
    yield from (f"column manifest {name}?" for name in (*reading.OPTIONAL, *PART_COLUMNS))
    yield from (f"column records {name}?" for name in (*records.COLUMNS, *records.PROBE_COLUMNS))


def public_surface():
    """A name that ends in `?` may be left out."""
    return sorted(
        {
            *python_names(),
            *given_to_users_code(),
            *commands(),
            *names_in_source(),
            *dagster_names(),
            *viewer_pages(),
            *schema_keys("suite", suite_schema()),
            *schema_keys("attestation", Statement.model_json_schema()),
            *words(),
            *decision_keys(),
            *columns(),
            *outputs(),
        }
    )


if __name__ == "__main__":
    print("\n".join(public_surface()))
