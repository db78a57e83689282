"""The part of a rejudge that has another judge: which probes it takes over, and which verdicts it changed."""

from functools import cache

import pyarrow as pa

from litmus_pipeline.files.plugins import found_code_sha256
from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.calls import WORST_FIRST
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.masks import is_in, not_
from litmus_pipeline.model.schemas import Record, records_table
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.text import first_few
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.suites.freezing import changed_imports, judge_imports

_MOST_LISTED = 1000
_CHANGES = {False: "Now failing", True: "Now passing", None: "Now with no verdict"}


def probes_with_another_judge(origin: Evaluation, suite: Suite, manifest: pa.Table) -> set[str]:
    """Return the ids of the origin's probes whose judge is not the one that the suite gives them."""
    columns = ["probe_id", "category", "extra"]
    old_probes = {probe["probe_id"]: probe for probe in origin.manifest().select(columns).to_pylist()}
    has_another = cache(lambda old, new: _has_another_judge(origin, old, suite, new))
    found = set()
    for new in manifest.select(columns).to_pylist():
        if old := old_probes.get(new["probe_id"]):
            # A function is given every column.
            sees_a_change = old["extra"] != new["extra"] and suite.judge_of(new["category"]).function
            if has_another(old["category"], new["category"]) or sees_a_change:
                found.add(new["probe_id"])
    return found


def _has_another_judge(origin: Evaluation, old: str, suite: Suite, new: str) -> bool:
    """True if the suite's judge of the category `new` is not the origin's of `old`."""
    then = origin.frozen.judge_keys(old)
    if not suite.grades_replies(new):
        if then is not None:
            raise InputError(
                f"{origin.name} has the verdicts of its suite's `judge`, and no longer the source's own. "
                "Keep that `judge`, or rejudge the evaluation that read the source."
            )
        return False
    return then != suite.judge_of(new).definition() or _is_another_version(origin, old, suite, new)


def _is_another_version(origin: Evaluation, old: str, suite: Suite, new: str) -> bool:
    """True if a judge with the same keys is not known to be the one that gave the origin's verdicts.

    A function shows that in its files. A model must be asked, which only a suite that depends on it pays for.
    """
    from litmus_pipeline.live.judges import identify_judges, identity_in
    from litmus_pipeline.live.judges.base import judge_identity

    judge = suite.judge_of(new)
    if judge.function:
        then = origin.frozen.judge_imports
        now = judge_imports(suite)
        is_unknown = judge.function in now.keys() - then.keys() and (
            judge.calibration or origin.frozen.format > 1
        )
        if is_unknown or judge.function in changed_imports(then, now):
            return True
        code = found_code_sha256(judge.function, suite.folder)  # one that is gone is no other judge
        identity = identity_in(suite, judge_identity(judge.function, code)) if code else None
    elif judge.model and (judge.calibration or suite.baseline or suite.reference):
        [identity] = identify_judges(suite, [new])[new]
    else:
        identity = None
    if identity is None:
        return False

    manifest = origin.manifest()
    ids = manifest["probe_id"].filter(is_in(manifest["category"], [old])).to_pylist()
    judges, doubts = set(), set()
    for seed in origin.seeds():
        records = origin.evidence(seed, ["probe_id", "judge", "doubt"])
        records = records.filter(is_in(records["probe_id"], ids))
        judges.update(records["judge"].drop_null().to_pylist())
        doubts.update(records["doubt"].to_pylist())
    return judges != {identity} if judges else "unjudged" in doubts


class AnotherJudge:
    """Gives the records of some probes new verdicts, and keeps an account of those that changed."""

    def __init__(
        self, store: Store, suite: Suite, manifest: pa.Table, probe_ids: set[str], scope: str
    ) -> None:
        """`scope` names the rejudge, so that a resumed one pays for no verdict twice."""
        from litmus_pipeline.live.planning.armed import check_included_columns, refuse_unarmed_probe
        from litmus_pipeline.live.planning.sampling import probes_of

        self._store = store
        self._suite = suite
        self._scope = scope
        self._probes = {
            probe.probe_id: probe for probe in probes_of(manifest, suite) if probe.probe_id in probe_ids
        }
        self._before: dict[Trial, set[bool | None]] = {}
        self._after: dict[Trial, set[bool | None]] = {}
        check_included_columns(suite, list(self._probes.values()))
        for probe in self._probes.values():
            refuse_unarmed_probe(probe, suite, {})

    def judge(self, records: pa.Table, origin: str) -> pa.Table:
        """Return the records, with new verdicts for this judge's probes. `origin` is named in errors."""
        from litmus_pipeline.live.judges.stored_replies import judge_stored_replies, stored_cases
        from litmus_pipeline.model_apis.event_loop import run_blocking

        is_own = is_in(records["probe_id"], self._probes)
        own = [(self._probes[row["probe_id"]], Record(**row)) for row in records.filter(is_own).to_pylist()]
        with_verdicts = {probe.category for probe, record in own if record.passed is not None}
        cases = [stored_cases(probe, record, self._suite) for probe, record in own]
        with_replies = {probe.category for (probe, _), stored in zip(own, cases, strict=True) if stored}
        if lacking := sorted(with_verdicts - with_replies):
            raise InputError(
                f"{origin} stored no reply of {quoted(lacking[0])}, so there is nothing for another `judge` "
                "to grade. Have the harness log each `response`, and run the suite anew."
            )
        results = run_blocking(judge_stored_replies(self._store, self._suite, own, cases, self._scope))
        for (_, record), judged in zip(own, results, strict=True):
            trial = Trial.from_row(vars(record))
            self._before.setdefault(trial, set()).add(record.passed)
            self._after.setdefault(trial, set()).update(each.passed for each in judged)
        new = records_table(record for judged in results for record in judged)
        return pa.concat_tables([records.filter(not_(is_own)), new])

    def account(self) -> str:
        """Return sentences that list the trials whose verdicts changed."""
        changed: dict[bool | None, list[Trial]] = {verdict: [] for verdict in _CHANGES}
        for trial, before in sorted(self._before.items()):
            if (after := _worst(self._after[trial])) != _worst(before):
                changed[after].append(trial)
        total = sum(map(len, changed.values()))
        text = f"Another judge graded {len(self._before):,} stored trials, and changed {total:,} verdicts."
        for verdict, trials in changed.items():
            if trials:
                text += f" {_CHANGES[verdict]} ({len(trials):,}): {first_few(trials, _MOST_LISTED)}."
        return text


def _worst(verdicts: set[bool | None]) -> bool | None:
    return min(verdicts, key=WORST_FIRST.index)
