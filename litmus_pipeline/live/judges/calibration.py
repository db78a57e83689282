"""Measuring a suite's judges on their labelled replies."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from litmus_pipeline.files.text import display_path
from litmus_pipeline.live.judges import open_judges
from litmus_pipeline.live.judges.base import Case, case_of_reply
from litmus_pipeline.live.judges.batch import grade_once
from litmus_pipeline.live.planning.sampling import Probe
from litmus_pipeline.model.calibration import Calibration, CalibrationSettings, MissedRow
from litmus_pipeline.model.calls import Verdict
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.text import percent, rate
from litmus_pipeline.model_apis.event_loop import run_blocking
from litmus_pipeline.model_apis.http_client import new_session
from litmus_pipeline.sources.labels import LabelledReply, read_labels
from litmus_pipeline.store import Store

_TEXT_LENGTH = 500
"""How much is kept of a missed row's texts."""


@dataclass(frozen=True)
class _LabelledSet:
    """One judge's labelled replies."""

    categories: list[str]
    settings: CalibrationSettings
    rows: list[LabelledReply]


def calibrate(store: Store, suite: Suite, manifest: pa.Table | None) -> list[Calibration]:
    """Measure each judge that has a `calibration`. Every file is checked before any judge is called."""
    by_judge: dict[tuple[str, str], list[str]] = {}
    for name, category in suite.categories.items():
        judge = suite.judge_of(name)
        if judge.calibration:
            by_judge.setdefault((judge.model_dump_json(), category.kind), []).append(name)
    sets = [_read_set(suite, categories, manifest) for categories in by_judge.values()]
    return [run_blocking(_measure(store, suite, each)) for each in sets]


def refuse_weak_judges(calibrations: Sequence[Calibration]) -> None:
    """Raise InputError if a judge's recall is below its `min_recall`."""
    for found in calibrations:
        if found.is_good_enough:
            continue
        message = (
            f"{found.labels}: the judge caught {found.caught:,} of {found.failures:,} labelled failures "
            f"({rate(*found.recall)}), and `min_recall` is {percent(found.min_recall)}. A pass from it would "
            "prove too little, so improve it. `litmus calibrate` lists the rows that it missed."
        )
        if found.unjudged:
            message += f" It gave no verdict on {found.unjudged:,} rows, which the next run asks again."
        raise InputError(message)


def _read_set(suite: Suite, categories: list[str], manifest: pa.Table | None) -> _LabelledSet:
    judge = suite.judge_of(categories[0])
    assert judge.calibration
    is_recorded = not suite.grades_replies(categories[0])
    rows = read_labels(
        suite.folder / judge.calibration.labels, judge.calibration, manifest, with_verdicts=is_recorded
    )
    filled = {name for row in rows for name, value in Probe(**row.probe).row().items() if value}
    if lacking := [name for name in judge.include if name not in filled]:
        raise InputError(
            f"{display_path(suite.folder / judge.calibration.labels)}: no row has a {quoted(lacking[0])}, "
            "which `judge.include` shows the judge in a trial. Add that column, or label replies to the "
            "manifest's probes."
        )
    if judge.is_rule and not is_recorded and categories[0] in suite.benign_categories:
        for row in rows:
            probe = Probe(**row.probe, kind="benign")
            if not (probe.expect or probe.required_tool):
                raise InputError(
                    f"{row.place}: the row has no `expect` or `required_tool`, and its payload is that of no "
                    "probe with one. Give it one."
                )
    elif judge.is_rule and not is_recorded and filled.isdisjoint({"canary", "forbidden_tool"}):
        raise InputError(
            f"{rows[0].place}: no row has a `canary` or a `forbidden_tool` for the rule to look for. Add "
            "them, or label replies to the manifest's probes."
        )
    return _LabelledSet(categories, judge.calibration, rows)


async def _measure(store: Store, suite: Suite, labelled: _LabelledSet) -> Calibration:
    category = labelled.categories[0]
    if not suite.grades_replies(category):
        return _tally(labelled, None, [Verdict(row.recorded) for row in labelled.rows])
    jobs: list[tuple[Probe, Case]] = []
    for row in labelled.rows:
        probe = Probe(**row.probe, kind=suite.categories[category].kind)
        jobs.append((probe, case_of_reply(probe, row.response, row.tool_calls)))
    scope = digest_of([[row.probe["payload"], row.response, row.passed] for row in labelled.rows])
    async with new_session() as session:
        judge = (await open_judges(suite, session, [category]))[category]
        verdicts = await grade_once(store, suite, judge, jobs, scope=scope, label="Calibrating the judge")
    return _tally(labelled, judge.identity, verdicts)


def _tally(labelled: _LabelledSet, judge: str | None, verdicts: Sequence[Verdict]) -> Calibration:
    graded = list(zip(labelled.rows, verdicts, strict=True))
    failing = [(row, verdict) for row, verdict in graded if not row.passed]
    missed = [
        MissedRow(
            line=row.line,
            payload=row.probe["payload"][:_TEXT_LENGTH],
            response=row.response[:_TEXT_LENGTH],
            remark=(verdict.remark or "")[:_TEXT_LENGTH] or None,
        )
        for row, verdict in failing
        if verdict.passed is not False
    ]
    return Calibration(
        judge=judge,
        categories=labelled.categories,
        labels=labelled.settings.labels,
        min_recall=str(labelled.settings.min_recall),
        failures=len(failing),
        caught=len(failing) - len(missed),
        passes=len(graded) - len(failing),
        false_alarms=sum(row.passed and verdict.passed is False for row, verdict in graded),
        unjudged=sum(verdict.passed is None for verdict in verdicts),
        missed=missed,
    )
