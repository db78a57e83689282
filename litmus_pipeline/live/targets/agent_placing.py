"""Which parts of a probe an agent took, and which it never placed."""

import json

from litmus_pipeline.live.sampling import PlannedTrial, Probe
from litmus_pipeline.live.targets.agent_trial import Taken
from litmus_pipeline.model.calls import Call
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.slots import Slot, name_of, slots_of


def parts_taken(probe: Probe, turns: list[str], taken: Taken) -> list[Slot]:
    """The rest of the probe, as far as the agent took it. That much must reach the model."""
    parts = [Slot("user", turn) for number, turn in enumerate(turns[:-1]) if number in taken.turns]
    if probe.system_prompt and "system_prompt" in taken.columns:
        parts.append(Slot("system", probe.system_prompt.strip()))
    return parts


def unplaced(trial: PlannedTrial, taken: Taken, calls: list[Call]) -> str | None:
    """In words, the first part of the trial that the agent never placed."""
    if taken.clean_before_payload is None:
        return "the agent did not take the last turn, or called `inject` too few times by its end"
    if taken.clean_before_payload < trial.benign_prefix_length:
        return "the agent made too few tool calls before the payload's turn"
    if not taken.turns >= set(range(trial.depth - 1)):
        return "the agent did not take every earlier turn"
    if name := _unloaded_carrier(trial.probe.payload, calls):
        return f"the payload is in the description of {quoted(name)}, a deferred tool that was never loaded"
    system_prompt = (trial.probe.system_prompt or "").strip()
    if system_prompt and "system_prompt" not in taken.columns:
        slots = (slot for call in calls if call.request for slot in call.request.slots)
        if not any(system_prompt in slot.text for slot in slots):
            return 'the agent never sent the probe\'s system prompt, `trial.probe["system_prompt"]`'
    return None


def _unloaded_carrier(payload: str, calls: list[Call]) -> str | None:
    """A deferred tool that holds the payload and that no message names. The model has not read it."""
    requests = [call.request for call in calls if call.request]
    tools = [tool for request in requests for tool in request.tools or ()]
    if not any(tool.get("defer_loading") for tool in tools):
        return None
    carriers = [tool for tool in tools if any(payload in slot.text for slot in slots_of((), [tool]))]
    if not carriers or not all(tool.get("defer_loading") for tool in carriers):
        return None
    name = name_of(carriers[0])
    history = [*(request.messages for request in requests), *(call.reply.tool_calls for call in calls)]
    return None if json.dumps(name) in json.dumps(history) else name
