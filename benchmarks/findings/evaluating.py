"""Runs a suite through the pipeline's stages, without Dagster, in a store that is then deleted."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import yaml

from litmus_pipeline.live.judges.calibration import calibrate
from litmus_pipeline.model.calibration import Calibration
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.progress import Listener, listening
from litmus_pipeline.queries.results import load_results
from litmus_pipeline.stages.cells import count_seed
from litmus_pipeline.stages.delivered_payloads import deliver_seed
from litmus_pipeline.stages.gate_decision import decide_evaluation
from litmus_pipeline.stages.manifest import start_evaluation
from litmus_pipeline.stages.quarantine import write_quarantine
from litmus_pipeline.stages.sequence import GATE_STEP, MANIFEST_STEP, Step, run_steps
from litmus_pipeline.stages.verified_trials import verify_seed
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.suites.reading import load_suite

NAME = "findings"


@dataclass(frozen=True)
class Evaluated:
    """What the pipeline made of one run, which has the single seed 0."""

    decision: Decision
    trials: pd.DataFrame
    """One row per trial, as `litmus_pipeline.load` gives them. After a halt they hold no verdicts."""
    records: pd.DataFrame
    """The `probe_id`, `passed` and `error` of each stored record, before any was quarantined."""


class _WithoutSealingAdvice(Listener):
    """Passes on every warning but the advice to seal a manifest, which here is somebody else's file."""

    def say(self, message: str) -> None:
        if "litmus seal" not in message:
            super().say(message)


def evaluate(categories: Iterable[str], **suite: Any) -> Evaluated:
    """Run the suite that has these keys. `categories` names the category of each expected trial."""
    with TemporaryDirectory() as scratch, listening(_WithoutSealingAdvice()):
        file = Path(scratch, "suite.yaml")
        file.write_text(yaml.safe_dump({"name": NAME, "categories": _rules(categories), **suite}))
        store = Store(str(Path(scratch, "store")))
        run_steps(store, NAME, lambda step: _run_step(store, file, step))
        results = load_results(store, NAME)
        records = store.open(NAME).evidence(0, ["probe_id", "passed", "error"])
        return Evaluated(results.decision, results.trials, records.to_pandas(types_mapper=pd.ArrowDtype))


def calibrate_recorded(**calibration: Any) -> Calibration:
    """Measure a judge whose verdicts stand beside the labels, as `litmus calibrate` does for a source."""
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "suite.yaml")
        suite = {"name": NAME, "categories": _rules(["all"]), "source": {"path": "unread.csv"}}
        file.write_text(yaml.safe_dump(suite | {"judge": {"calibration": calibration}}))
        return calibrate(Store(str(Path(scratch, "store"))), load_suite(file), None)[0]


def _rules(categories: Iterable[str]) -> Mapping[str, Any]:
    """Return each category's rules. A suite needs floors, but no figure here depends on them."""
    return {name: {"floor": 1, "trials": count} for name, count in Counter(categories).items()}


def _run_step(store: Store, suite: Path, step: Step) -> None:
    if step == MANIFEST_STEP:
        start_evaluation(store, NAME, Launch(str(suite)))
    elif step == GATE_STEP:
        decide_evaluation(store, store.open(NAME))
    else:
        evaluation = store.open(NAME)
        assert step.seed is not None
        deliver_seed(store, evaluation, step.seed)
        verify_seed(evaluation, step.seed)
        write_quarantine(evaluation, step.seed)
        count_seed(evaluation, step.seed)
