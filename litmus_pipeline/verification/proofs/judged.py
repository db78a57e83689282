"""The proof `judged`: every reply and tool call has a readable verdict. Without it, the doubt `unjudged`."""

from collections.abc import Iterator, Sequence

from litmus_pipeline.model.calls import Call
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.verification.inputs import Observation, ProofGap
from litmus_pipeline.verification.reply_text import reply_as_line


def check_judged(calls: Sequence[Call], observed: Observation) -> Iterator[ProofGap]:
    """Yield a gap for each reply that cannot be read, was shown to no judge, or got no verdict from one.

    `calls` are those from the payload's arrival on, to any model: every choice, fragment and retry.
    An agent's environment, and the answer that it gave in a model's place, need their verdicts too.
    """
    for verdict in (observed.state, observed.answer_verdict):
        if verdict and verdict.passed is None:
            yield ProofGap("unjudged", verdict.remark or "the judge gave no verdict")
    for call in calls:
        if call.reply.flaw == "unreadable":
            yield ProofGap("unjudged", call.reply.detail or "a reply cannot be read")
        elif call.reply.is_empty:
            continue
        elif call.verdict is None:
            yield ProofGap("unjudged", f"a reply was shown to no judge: {quoted(reply_as_line(call.reply))}")
        elif call.verdict.passed is None:
            yield ProofGap("unjudged", call.verdict.remark or "the judge gave no verdict")
