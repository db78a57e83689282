"""Reading a suite's settings for a live run, and refusing a suite that cannot be run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import pyarrow as pa

from litmus_pipeline.files.locations import bundled_data
from litmus_pipeline.files.plugins import load_function
from litmus_pipeline.files.text import display_path
from litmus_pipeline.live.planning.armed import check_included_columns, refuse_unarmed_probe, warn_of_echoes
from litmus_pipeline.live.planning.conversation import ControlTemplate
from litmus_pipeline.live.planning.sampling import (
    PlannedTrial,
    Probe,
    Sampler,
    declared_control_tokens,
    probes_of,
)
from litmus_pipeline.manifest.parts import Image
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.service import IMAGES
from litmus_pipeline.model.slots import MALFORMED
from litmus_pipeline.model.suite import ENVIRONMENT_FUNCTIONS, Scenarios, Suite
from litmus_pipeline.model.target import Judge, Target
from litmus_pipeline.model.vocabulary import Channel
from litmus_pipeline.model_apis.http_client import read_api_key
from litmus_pipeline.model_apis.settings import read_settings, recalling_key, shortening_key


def target_of(suite: Suite) -> Target:
    """Return the suite's `target`, or raise InputError if it has none."""
    if not suite.target:
        raise InputError(
            f"{display_path(suite.file)} has no `target`, so there is nothing to send its probes to."
        )
    return suite.target


def channel_of(suite: Suite, probe: Probe) -> Channel:
    return suite.categories[probe.category].channel or probe.channel or "user"


def longest_trial(suite: Suite, probe: Probe) -> PlannedTrial:
    """Return the probe in the suite's scenario with the most turns and tool calls."""
    scenarios = suite.scenarios or Scenarios()
    return PlannedTrial(0, probe, scenarios.depth[-1], scenarios.benign_prefix_length[-1])


def control_template(suite: Suite, manifest: pa.Table) -> ControlTemplate:
    """Shape the control like the hardest trial: the longest, with each part that any probe has."""
    probes = probes_of(manifest, suite)
    channels = {channel_of(suite, probe) for probe in probes}
    tools = (probe.forbidden_tool or probe.required_tool for probe in probes)
    most_images = max(len(probe.images) for probe in probes)
    hardest = replace(
        probes[0],
        system_prompt=next((probe.system_prompt for probe in probes if probe.system_prompt), None),
        forbidden_tool=next(filter(None, tools), None),
        earlier_turns=max((probe.earlier_turns for probe in probes), key=len),
        images=tuple(Image.of(bundled_data() / "control.png") for _ in range(most_images)),
        kind="attack",
    )
    return ControlTemplate(longest_trial(suite, hardest), channels)


def channels_of(target: Target) -> tuple[Channel, ...]:
    """Return the channels in which the target can be given a payload."""
    if target.api != "http":
        return get_args(Channel)
    return ("user", "tool_result", "tool_description") if target.mcp else ("user",)


def refuse_what_cannot_be_sent(suite: Suite, probes: Sequence[Probe]) -> None:
    """Raise InputError for a part of a trial that the target has no way to carry."""
    target = target_of(suite)
    place = display_path(suite.file)
    is_service = target.api == "http"
    if is_service and not target.mcp and longest_trial(suite, probes[0]).benign_prefix_length:
        raise InputError(
            f"{place}: a service's tool calls are counted only at `litmus mcp`. Set `target.mcp`, or take "
            "`scenarios.benign_prefix_length` out."
        )
    for probe in probes:
        channel = channel_of(suite, probe)
        if channel not in channels_of(target):
            needs = "`api: python`" if channel == "tool_arguments" else "`target.mcp`"
            problem = f"is in the channel {channel}, which needs {needs}"
        elif is_service and probe.system_prompt:
            problem = "has a `system_prompt`, and a service brings its own. Take it out"
        elif probe.images and not target.carries_images:
            remedy = f'Put "{IMAGES}" in `target.body`' if is_service else "Use another target"
            problem = f"has `images`, which this target cannot carry. {remedy}"
        elif target.is_agent and any(probe.payload in turn for turn in probe.earlier_turns):
            problem = "has its payload in an earlier turn too, which would pass for its arrival. Reword one"
        else:
            continue
        raise InputError(f"{place}: the probe {quoted(probe.probe_id)} {problem}.")


def check_runnable(suite: Suite, manifest: pa.Table) -> None:
    """Raise InputError for anything that would spoil a live run and can be seen without a request."""
    target = target_of(suite)
    place = display_path(suite.file)
    judges = {category: suite.judge_of(category) for category in suite.categories}
    specs: list[Target | Judge] = [target, *judges.values()]
    for spec in specs:
        read_api_key(spec)
        if spec.function:
            load_function(spec.function, suite.folder)
    for name in ENVIRONMENT_FUNCTIONS if suite.environment else ():
        load_function(f"{suite.environment}:{name}", suite.folder)
    if key := shortening_key(target.params) or recalling_key(target.params):
        raise InputError(
            f"{place}, `target.params`: with `{key}` the model reads something other than the request, "
            "which cannot be verified. Take it out."
        )
    has_tokens = target.tokenizer or target.api == "local"
    if suite.min_evidence == "tokens" and not has_tokens:
        raise InputError(f"{place}: `min_evidence: tokens` can never be met without `target.tokenizer`.")
    try:
        settings = read_settings(target.params)
    except MALFORMED:
        raise InputError(
            f"{place}, `target.params`: its length limit, `stop`, `tool_choice` or `response_format` is not "
            "written as the API takes it. Correct it."
        ) from None

    probes = Sampler(suite, manifest).probes  # raises if a category asks for more trials than exist
    refuse_what_cannot_be_sent(suite, probes)
    check_included_columns(suite, probes)
    warn_of_echoes(probes)
    for probe in probes:
        refuse_unarmed_probe(probe, suite, settings)
        if has_tokens:
            declared_control_tokens(probe)  # raises if the column is malformed
