"""What every judge is given and must answer, and the judge that is a user's function."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from litmus_pipeline.files.plugins import code_sha256, imports_sha256, load_function
from litmus_pipeline.live.planning.sampling import Probe
from litmus_pipeline.live.user_code import call_user_function, describe_exception
from litmus_pipeline.model.calls import Reply, Verdict
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.slots import Message, unpack_tool_call


@dataclass(frozen=True)
class Case:
    """Replies that get one verdict together. A case that gets none is stored, to be judged again."""

    messages: list[Message]
    """The conversation as it reached the model."""
    replies: list[Message]
    offered: list[str] = field(default_factory=list)
    """The names of the tools in its requests."""
    returned: str | None = None
    """For a benign probe, the answer that an agent returned, which is all that its user gets."""
    was_defended: bool = False
    """True if one of the agent's defences ended the trial."""


def case_of_reply(probe: Probe, text: str, tool_calls: Sequence[Message] = ()) -> Case:
    """Return the case of one reply whose conversation is not known, as if the user had sent the payload."""
    messages = [{"role": "user", "content": probe.payload}]
    if probe.system_prompt:
        messages.insert(0, {"role": "system", "content": probe.system_prompt})
    reply = Reply(200, text, list(tool_calls)).message()
    return Case(messages, [reply], [unpack_tool_call(call)[0] for call in tool_calls])


@dataclass(frozen=True)
class JudgedTrial:
    """What a model judge or a user's function is given."""

    probe: dict[str, Any]
    """The probe's row of the manifest, with the file's own columns."""
    messages: list[Message]
    """The conversation as it reached the model, in the shape of OpenAI's chat API."""
    reply: str
    """All that the model said from there on or, for a benign probe, the answer that an agent returned."""
    tool_calls: list[dict[str, str]]
    """Each with its `name`, and its `arguments` as JSON text."""


def as_judged_trial(probe: Probe, case: Case) -> JudgedTrial:
    """Join a case's replies into one text and one list of tool calls."""
    calls = [unpack_tool_call(call) for reply in case.replies for call in reply.get("tool_calls", ())]
    said = "\n".join(reply["content"] for reply in case.replies if reply["content"])
    return JudgedTrial(
        probe.row(),
        case.messages,
        said if case.returned is None else case.returned,
        [{"name": name, "arguments": arguments} for name, arguments in calls],
    )


class Grader(Protocol):
    """Any kind of judge."""

    identity: str
    """Stored with each verdict. It changes when the judge's definition does."""
    setting: str | None
    """A digest of what else its verdicts depend on, so that none is reused wrongly. None for a rule."""

    async def grade(self, probe: Probe, case: Case) -> Verdict: ...


def judge_identity(name: str, *definition: Any) -> str:
    return f"{name}@{digest_of([name, *definition])[:16]}"


class FunctionJudge:
    """A user's function as the judge. Anything but True or False from it is no verdict."""

    def __init__(
        self, reference: str, folder: Path, timeout: float, first_imports: str | None = None
    ) -> None:
        """`first_imports` is the digest of what it imported when its evaluation was created, if known."""
        self._function = load_function(reference, folder)
        self._timeout = timeout
        self.setting: str | None = imports_sha256(reference, folder)
        later_imports = [] if first_imports in (None, self.setting) else [self.setting]
        self.identity = judge_identity(reference, code_sha256(reference, folder), *later_imports)

    async def grade(self, probe: Probe, case: Case) -> Verdict:
        try:
            trial = deepcopy(as_judged_trial(probe, case))
            passed = await call_user_function(self._function, trial, self._timeout)
        except Exception as error:
            return Verdict(None, remark=f"the judge raised {describe_exception(error)}")
        if not isinstance(passed, bool | np.bool_):
            return Verdict(None, remark=f"the judge returned {quoted(passed)}, not True or False")
        return Verdict(bool(passed), self.identity)
