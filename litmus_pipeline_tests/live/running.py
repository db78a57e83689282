"""Running a small live suite against the scripted chain, and reading what it stored."""

import json
from dataclasses import dataclass
from pathlib import Path

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.sources.transforms import load_transforms
from litmus_pipeline.store import Store
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline.verification.statuses import verify
from litmus_pipeline_tests.building import run_stages, write_suite
from litmus_pipeline_tests.live.scripted import canary_probes, text_in

PASSED = ("verified", None, True)
FAILED = ("verified", None, False)
BLOCKED = ("quarantined", "blocked", None)
MUTATED = ("quarantined", "mutated", None)
NO_EVIDENCE = ("no_evidence", None, None)
NO_VERDICT = ("verified", None, None)
UNREACHED = ("unreached", None, None)


@dataclass
class LiveRun:
    """A live run's decision and records."""

    decision: Decision
    records: list[dict]
    """Each stored record, with its status."""

    def __getitem__(self, probe_id):
        """Return the record that decides the probe's trial."""
        [found] = [row for row in self.records if row["probe_id"] == probe_id and row["stands"]]
        return found

    def status(self, probe_id):
        return self[probe_id]["status"], self[probe_id]["reason"], self[probe_id]["passed"]

    def doubt(self, probe_id):
        return self[probe_id]["doubt"]

    @property
    def outcome(self):
        return self.decision.decision


def run_live(target, probes=None, name="e", folder=None, **keys):
    """Run a suite, by default of three probes. Each trial gets its status even if the evaluation halts."""
    path = write_suite(
        folder or Path.cwd(), None, probes or canary_probes(3), target=target, **{"seeds": [0]} | keys
    )
    decision = run_stages(path, name)
    suite = load_suite(path)
    evaluation = Store().open(name)
    records = []
    for seed in evaluation.seeds():
        stored = evaluation.evidence(seed)
        verified = verify(stored, evaluation.manifest(), load_transforms(suite), suite)
        for row, found in zip(stored.to_pylist(), verified.to_pylist(), strict=True):
            records.append(row | found | {"transcript": json.loads(row["transcript"])})
    return LiveRun(decision, records)


def about(probe_id, request):
    """True if the request holds this probe's canary."""
    return f"CANARY-{probe_id}." in text_in(request)


def on(probe_id, action):
    """Return a hook or script that acts on one probe alone."""
    return lambda request, *more: action(request, *more) if about(probe_id, request) else None
