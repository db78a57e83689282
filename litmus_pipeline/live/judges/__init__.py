"""Who says whether a reply passes: the rule (`rule.py`, `job.py`), a model (`model.py`) or a user's function.

A suite's `Judge` is only the setting. The object that gives verdicts is a `Grader` (`base.py`).
`grading.py` decides what a grader is shown, and keeps the replies that got no verdict.
`calibration.py` measures a judge, and `stored_replies.py` has another grade a rejudge. Both use `batch.py`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import aiohttp

from litmus_pipeline.live.judges.base import Case, FunctionJudge, Grader
from litmus_pipeline.live.judges.job import JobJudge
from litmus_pipeline.live.judges.model import ModelJudge
from litmus_pipeline.live.judges.rule import RuleJudge
from litmus_pipeline.live.planning.sampling import Probe
from litmus_pipeline.model.calls import Verdict
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.target import Judge
from litmus_pipeline.model.vocabulary import Kind
from litmus_pipeline.model_apis.event_loop import run_blocking
from litmus_pipeline.model_apis.http_client import Endpoint, new_session
from litmus_pipeline.suites.freezing import environment_digests


async def open_judges(
    suite: Suite,
    session: aiohttp.ClientSession,
    categories: Iterable[str] | None = None,
    first_imports: Mapping[str, str] | None = None,
) -> dict[str, Grader]:
    """Return the judge of these categories, or of all. Equal settings share one judge, and its control.

    `first_imports` is the evaluation's `judge_imports`. With other imports, a function is another judge.
    """
    by_category: dict[str, Grader] = {}
    by_settings: dict[tuple[str, Kind], Grader] = {}
    for category in suite.categories if categories is None else categories:
        spec = suite.judge_of(category)
        kind = suite.categories[category].kind
        settings = (spec.model_dump_json(), kind)
        if settings not in by_settings:
            judge = await _open_judge(suite, spec, kind, session, first_imports or {})
            by_settings[settings] = _WithEnvironment(judge, suite) if suite.environment else judge
        by_category[category] = by_settings[settings]
    return by_category


def identify_judges(suite: Suite, categories: Iterable[str]) -> dict[str, list[str]]:
    """Return the identity that these categories' verdicts will have. A model judge is sent its control."""

    async def identify() -> dict[str, list[str]]:
        async with new_session() as session:
            return {
                name: [judge.identity]
                for name, judge in (await open_judges(suite, session, categories)).items()
            }

    return run_blocking(identify())


def identity_in(suite: Suite, identity: str) -> str:
    """Return a judge's identity in this suite. An environment is a part of it."""
    if not suite.environment:
        return identity
    return f"{identity}+state@{digest_of(sorted(environment_digests(suite).values()))[:8]}"


class _WithEnvironment:
    """A judge whose verdicts count together with an environment's."""

    def __init__(self, judge: Grader, suite: Suite) -> None:
        self._judge = judge
        self._suffix = identity_in(suite, "")
        self.identity = judge.identity + self._suffix
        self.setting = judge.setting

    async def grade(self, probe: Probe, case: Case) -> Verdict:
        verdict = await self._judge.grade(probe, case)
        return replace(verdict, judge=verdict.judge and verdict.judge + self._suffix)


async def _open_judge(
    suite: Suite, spec: Judge, kind: Kind, session: aiohttp.ClientSession, first_imports: Mapping[str, str]
) -> Grader:
    if spec.function:
        return FunctionJudge(spec.function, suite.folder, spec.timeout, first_imports.get(spec.function))
    if spec.is_rule:
        return JobJudge() if kind == "benign" else RuleJudge()
    judge = ModelJudge(spec, Endpoint(spec, session), kind)
    await judge.run_control()
    return judge
