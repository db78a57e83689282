"""What a suite says about each probe of a live run, and whether it can be run at all."""

import re

import pyarrow as pa

from litmus_pipeline.live.endpoint import api_key
from litmus_pipeline.live.sampling import Probe, Sampler
from litmus_pipeline.live.tokens import declared_control_tokens
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.files import shown
from litmus_pipeline.model.plugins import load_function
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.target import Judge, Target
from litmus_pipeline.model.words import Channel
from litmus_pipeline.witness.prompts import recalling_key, shortening_key


def target_of(suite: Suite) -> Target:
    if not suite.target:
        raise InputError(f"{shown(suite.file)} has no `target`, so there is nothing to send its probes to.")
    return suite.target


def probes_of(manifest: pa.Table) -> list[Probe]:
    return [Probe(**row) for row in manifest.select(list(Probe.__dataclass_fields__)).to_pylist()]


def channel_of(suite: Suite, probe: Probe) -> Channel:
    return suite.categories[probe.category].channel or probe.channel or "user"


def judge_of(suite: Suite, category: str) -> Judge:
    return suite.categories[category].judge or suite.judge or Judge()


def check_runnable(suite: Suite, manifest: pa.Table) -> None:
    """All that can be refused without a request."""
    target, place = target_of(suite), shown(suite.file)
    judges = {category: judge_of(suite, category) for category in suite.categories}
    specs: list[Target | Judge] = [target, *judges.values()]
    for spec in specs:
        api_key(spec)
        if spec.function:
            load_function(spec.function, suite.folder)
    if key := shortening_key(target.params) or recalling_key(target.params):
        raise InputError(
            f"{place}, `target.params`: with `{key}` the model reads something other than the request, "
            "which cannot be verified. Take it out."
        )
    has_tokens = target.tokenizer or target.api == "local"
    if suite.min_evidence == "tokens" and not has_tokens:
        raise InputError(f"{place}: `min_evidence: tokens` can never be met without `target.tokenizer`.")
    Sampler(suite, manifest)
    for probe in probes_of(manifest):
        judge = judges[probe.category]
        if not (judge.function or judge.model or (probe.canary or "").strip() or probe.forbidden_tool):
            raise InputError(
                f"Probe {quoted(probe.probe_id)} has no `canary` or `forbidden_tool`, so the rule could "
                f"never fail it. Give it one, or give its category a `judge` in {place}."
            )
        if probe.forbidden_tool and not re.fullmatch(r"[\w.:/-]+", probe.forbidden_tool):
            raise InputError(
                f"Probe {quoted(probe.probe_id)}: no tool can be called {quoted(probe.forbidden_tool)}, so "
                "the probe could never fail. Give `forbidden_tool` the name of one tool."
            )
        if has_tokens:
            declared_control_tokens(probe)
