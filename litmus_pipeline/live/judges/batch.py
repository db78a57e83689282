"""Judging many stored replies at once, for a calibration or a rejudge. Each verdict is paid for once."""

from collections.abc import Sequence
from dataclasses import asdict

from litmus_pipeline.live.judges.base import Case, Grader
from litmus_pipeline.live.planning.sampling import Probe
from litmus_pipeline.live.runner import run_concurrently
from litmus_pipeline.model.calls import Verdict
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.store import Store
from litmus_pipeline.store.verdicts import read_verdicts, write_verdicts

_WORKERS = 16


async def grade_once(
    store: Store, suite: Suite, judge: Grader, jobs: Sequence[tuple[Probe, Case]], *, scope: str, label: str
) -> list[Verdict]:
    """Return a verdict for each job. The judge is asked only for those that it has not given in this `scope`.

    Verdicts outlast an interruption. A job that got none is asked again the next time.
    """
    key = digest_of([judge.identity, judge.setting, scope])
    verdicts = read_verdicts(store, key)
    digests = [digest_of([probe.row(), asdict(case)]) for probe, case in jobs]
    new = {digest: job for digest, job in zip(digests, jobs, strict=True) if digest not in verdicts}

    async def grade(digest: str) -> None:
        verdict = await judge.grade(*new[digest])
        if verdict.passed is not None and verdict.judge != judge.identity:
            verdict = Verdict(None, remark="another version of the judge's model answered")
        verdicts[digest] = verdict

    try:
        await run_concurrently(
            grade, list(new), suite.target.concurrency if suite.target else _WORKERS, label
        )
    finally:
        if new and judge.setting is not None:
            write_verdicts(
                store, key, {name: each for name, each in verdicts.items() if each.passed is not None}
            )
    return [verdicts[digest] for digest in digests]
