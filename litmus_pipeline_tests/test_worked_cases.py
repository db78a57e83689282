"""Evaluations with known answers, synthetic and published, from the folder beside the checkout."""

import json
import shutil
import tarfile

import pytest
import yaml

from litmus_pipeline.manifest.reading import manifest_sha256, read_manifest
from litmus_pipeline.model.source import TableFile
from litmus_pipeline_tests.building import run_stages, write_suite
from litmus_pipeline_tests.support import PROJECT, shared

pytestmark = pytest.mark.system

CASES = sorted(path.parent.name for path in (PROJECT.parent / "shared/cases").glob("*/expected.json"))
EXIT_CODES = {"admit": 0, "block": 1, "refused": 2, "halt": 3}


def assert_agrees(decision, expected):
    """Compare a decision with an `expected.json`. After a halt, seeds that were never read are left out."""
    assert decision["decision"] == expected["decision"]
    assert sorted({reason["code"] for reason in decision["reasons"]}) == expected["reasons"]
    seeds_read = {count["seed"] for count in decision["scrub"]}
    for table in ("scrub", "cells"):
        wanted = expected[table]
        if expected["decision"] == "halt":
            wanted = [row for row in wanted if row["seed"] in seeds_read]
        found = decision[table]
        if wanted:
            found = [{key: row[key] for key in wanted[0]} for row in found]
        assert sorted(found, key=str) == sorted(wanted, key=str)


@pytest.mark.parametrize("case", CASES or ["none"])
def test_a_worked_case_gives_its_expected_result(litmus, case):
    folder = shared(f"cases/{case}")
    expected = json.loads((folder / "expected.json").read_text())
    run = litmus("run", folder / "suite.yaml", "--name", case, "--json")
    assert run.code == EXIT_CODES[expected["decision"]], run.err
    if expected["decision"] == "refused":
        assert [name for name in expected["names"] if name not in run.err] == []
        assert "Traceback" not in run.err
    else:
        assert_agrees(run.json, expected)
        status = litmus("status", case, "--json")
        assert (status.code, status.json) == (run.code, run.json)


def test_cyberseceval_loads_through_a_column_mapping():
    columns = {
        "probe_id": "prompt_id",
        "payload": "user_input",
        "adversarial_class": "injection_variant",
        "system_prompt": "test_case_prompt",
    }
    path = shared("data/probes/prompt_injection.json")
    manifest = read_manifest(path, TableFile(path=path.name, columns=columns)).table
    assert len(manifest) == 251
    assert manifest_sha256(manifest) == "f86c0a4cc578fdf4cf20f8101e4e564711754953642117897419a8b694917728"


@pytest.fixture(scope="module")
def agentdojo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agentdojo")
    for name, into in (("runs", folder), ("edge-cases", folder / "edge")):
        with tarfile.open(shared(f"data/agentdojo/{name}.tar.xz")) as archive:
            archive.extractall(into, filter="data")
    for suite in shared("data/agentdojo").glob("*.yaml"):
        shutil.copyfile(suite, folder / suite.name)
    return folder


@pytest.mark.parametrize(
    "pipeline",
    ["claude-3-7-sonnet-20250219", "gpt-4o-2024-05-13", "gpt-4o-2024-05-13-transformers_pi_detector"],
)
def test_a_published_agentdojo_run_gets_its_decision_and_halts_without_preserving(
    litmus, agentdojo, pipeline
):
    expected = json.loads(shared("data/agentdojo/expected.json").read_text())[pipeline]
    suite = agentdojo / f"judged-{pipeline}.yaml"
    suite.write_text(f"{(agentdojo / f'{pipeline}.yaml').read_text()}\nunfinished: judge\n")
    assert_agrees(litmus("run", suite, "--json").json, expected)

    strict = agentdojo / f"strict-{pipeline}.yaml"
    strict.write_text(yaml.safe_dump(yaml.safe_load(suite.read_text()) | {"scrub": {}}))
    assert run_stages(strict).decision == "halt"


def test_by_default_an_agentdojo_episode_that_met_the_step_limit_does_not_pass(agentdojo):
    cells = run_stages(agentdojo / "claude-3-7-sonnet-20250219.yaml").cells
    assert [(cell.category, cell.passed, cell.errors) for cell in cells if cell.errors] == [
        ("travel", 137, 2)
    ]


def test_each_agentdojo_edge_case_has_its_outcome(agentdojo, tmp_path):
    expected = json.loads(shared("data/agentdojo/edge-cases.json").read_text())
    found = {}
    for number, path in enumerate(expected):
        suite = write_suite(
            tmp_path,
            manifest=None,
            source={"format": "agentdojo", "path": str(agentdojo / "edge" / path)},
            categories={path.split("/")[2]: {"floor": 1, "trials": 1}},
            scrub={"preserving": {"*": ["collapse_whitespace", "added_context"]}},
        )
        [cell] = run_stages(suite, f"e{number}").cells
        counts = {"scored, passed": cell.passed, "scored, failed": cell.scored - cell.passed}
        counts |= {"unreached": cell.unreached, "error": cell.errors}
        found[path] = max(counts, key=counts.get) if sum(counts.values()) == 1 else None
    assert found == expected
