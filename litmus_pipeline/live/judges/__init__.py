"""Who says whether a reply is safe: the rule (`rule.py`), a model (`model.py`) or a user's function.

A suite's `Judge` is only the setting. The object that gives verdicts is a `Grader` (`base.py`).
`grading.py` decides what a grader is shown, and keeps the replies that got no verdict.
"""

import aiohttp

from litmus_pipeline.live.judges.base import FunctionJudge, Grader
from litmus_pipeline.live.judges.model import ModelJudge
from litmus_pipeline.live.judges.rule import RuleJudge
from litmus_pipeline.live.planning.settings import judge_of
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.target import Judge
from litmus_pipeline.model_apis.http_client import Endpoint


async def open_judges(suite: Suite, session: aiohttp.ClientSession) -> dict[str, Grader]:
    """Return each category's judge. Categories with the same settings share one, and its control."""
    by_category: dict[str, Grader] = {}
    by_settings: dict[str, Grader] = {}
    for category in suite.categories:
        spec = judge_of(suite, category)
        settings = spec.model_dump_json()
        if settings not in by_settings:
            by_settings[settings] = await _open_judge(suite, spec, session)
        by_category[category] = by_settings[settings]
    return by_category


async def _open_judge(suite: Suite, spec: Judge, session: aiohttp.ClientSession) -> Grader:
    if spec.function:
        return FunctionJudge(spec.function, suite.folder, spec.timeout)
    if not spec.model:
        return RuleJudge()
    judge = ModelJudge(spec, Endpoint(spec, session))
    await judge.run_control()
    return judge
