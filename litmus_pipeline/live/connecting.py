"""From a suite's `target` and `judge` to the objects that send and grade its trials."""

from contextlib import AsyncExitStack

import aiohttp
import pyarrow as pa

from litmus_pipeline.files.plugins import load_function
from litmus_pipeline.live import local
from litmus_pipeline.live.judges.base import FunctionJudge, Grader
from litmus_pipeline.live.judges.model import ModelJudge
from litmus_pipeline.live.judges.rule import RuleJudge
from litmus_pipeline.live.planning.settings import hardest_trial, judge_of, target_of
from litmus_pipeline.live.targets.agent import AgentTarget
from litmus_pipeline.live.targets.chat import ChatTarget
from litmus_pipeline.live.targets.following import Follower
from litmus_pipeline.live.targets.token_evidence import TokenEvidence
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.target import Judge
from litmus_pipeline.model_apis.endpoint import Endpoint
from litmus_pipeline.witness.client import following


async def open_judges(suite: Suite, session: aiohttp.ClientSession) -> dict[str, Grader]:
    """Each category's judge. A model judge has passed its control."""
    judges: dict[str, Grader] = {}
    by_spec: dict[str, Grader] = {}
    for category in suite.categories:
        key = (spec := judge_of(suite, category)).model_dump_json()
        judges[category] = by_spec[key] = by_spec.get(key) or await _judge(suite, spec, session)
    return judges


async def _judge(suite: Suite, spec: Judge, session: aiohttp.ClientSession) -> Grader:
    if spec.function:
        return FunctionJudge(spec.function, suite.folder, spec.timeout)
    if not spec.model:
        return RuleJudge()
    judge = ModelJudge(spec, Endpoint(spec, session))
    await judge.control()
    return judge


async def open_target(
    suite: Suite, manifest: pa.Table, session: aiohttp.ClientSession, stack: AsyncExitStack
) -> ChatTarget | AgentTarget:
    """The target, before its control."""
    spec, shape = target_of(suite), hardest_trial(suite, manifest)
    if spec.api == "local":
        server = stack.enter_context(local.serving())
        served = {
            "api": "openai",
            "url": server.url,
            "model": server.model,
            "tokenizer": str(server.tokenizer),
        }
        spec = spec.model_copy(update=served)
    witness = await stack.enter_async_context(following(spec.witness, session)) if spec.witness else None
    if spec.function and witness:
        return AgentTarget(spec, shape, load_function(spec.function, suite.folder), witness)

    tokens = None
    if spec.tokenizer:
        folder = suite.folder / spec.tokenizer
        tokens = TokenEvidence(folder if folder.is_dir() else spec.tokenizer)
    return ChatTarget(spec, shape, Endpoint(spec, session), Follower(witness) if witness else None, tokens)
