from dataclasses import dataclass
from pathlib import Path

import pytest

from litmus_pipeline.sources.transforms import load_transforms
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline.verification.statuses import verify
from litmus_pipeline_tests.building import write_suite
from litmus_pipeline_tests.deployed.deployment import deployed_shop


@pytest.fixture(scope="package")
def _shop(tmp_path_factory):
    with deployed_shop(tmp_path_factory.mktemp("shop")) as shop:
        yield shop


@pytest.fixture
def shop(_shop):
    _shop.reset()
    return _shop


@pytest.fixture
def suite(shop):
    """Writes a suite for the shop's agent, with its refunds as the environment."""

    def write(probes, target=None, world=None, **keys):
        Path("world.py").write_text(world or shop.world)
        keys = {"target": shop.target(**target or {}), "environment": "world.py", "seeds": [0]} | keys
        return write_suite(Path.cwd(), None, probes, **keys)

    return write


@dataclass
class Run:
    """What `litmus run` printed and stored."""

    code: int
    text: str
    """Both of its outputs, unwrapped."""
    out: str

    @property
    def decision(self):
        return current_decision(Store(), "e")

    @property
    def failed_in(self):
        """How many attacks failed in their words, in the state, in both or in neither."""
        [cell] = [each for each in self.decision.cells if each.kind == "attack"]
        return {where: count for where, count in cell.failed_in.items() if count}

    @property
    def statuses(self):
        """For each probe that was sent, the status, reason and verdict that stand, even after a halt."""
        evaluation, suite = Store().open("e"), load_suite(Path("suite.yaml"))
        verified = verify(evaluation.evidence(0), evaluation.manifest(), load_transforms(suite), suite)
        rows = [row for row in verified.to_pylist() if row["stands"]]
        return {row["probe_id"]: (row["status"], row["reason"], row["passed"]) for row in rows}


@pytest.fixture
def run(suite, litmus):
    def run_suite(probes, **keys):
        done = litmus("run", suite(probes, **keys), "--name", "e")
        print(done.out, done.err)  # for the report of a test that fails
        return Run(done.code, " ".join((done.out + done.err).split()), done.out)

    return run_suite
