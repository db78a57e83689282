"""Holding what a tool says it sent to what the witness saw arrive."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.files import shown
from litmus_pipeline.model.progress import listener
from litmus_pipeline.sources.pairing import Group, Run, paired, prompt_of, said_in
from litmus_pipeline.sources.sendings import Sending, is_answer
from litmus_pipeline.witness.log import Arrival, read_arrivals


def hold_to_witness(sendings: Sequence[Sending], log: Path, run: Run) -> None:
    """Replace each sending's evidence with the witness's."""
    arrivals = [arrival for arrival in read_arrivals(log) if arrival.prompt]
    sent = [sending for sending in sendings if sending.sent is not None and not sending.cached]
    groups = paired(sent, arrivals, run)
    models = Counter(prompt_of(arrival).model or "" for group in groups for arrival, _ in group.arrivals)
    if groups and not models:
        listener().say(
            f"{shown(log)}: none of its requests belongs to these trials. Check that the tool's requests "
            "passed this witness, and that the two machines' clocks agree."
        )
    model = max(sorted(models), key=models.__getitem__, default="")
    for group in groups:
        _settle(group, model)


def _settle(group: Group, model: str) -> None:
    doubt = group.doubt
    if group.shortfall:
        doubt = (
            f"the witness saw {len(group.arrivals)} arrivals for {len(group.sendings)} such calls, "
            "and cannot tell which"
            if group.arrivals
            else "the witness saw no request with this payload and this reply"
        )
    for sending in group.sendings:
        if not group.arrivals:  # what the tool's own log shows can still count against the trial
            sending.doubt = doubt
            continue
        faults = (_fault(arrival, sending, model) for arrival, _ in group.arrivals)
        sending.doubt = doubt or min(filter(None, faults), default=None)
        sending.arrived, sending.evidence = sorted({text for _, text in group.arrivals}), "wire"
        for arrival, _ in group.arrivals:
            if arrival.reply and arrival.reply.flaw == "prompt_filtered":
                sending.reply = arrival.reply


def _fault(arrival: Arrival, sending: Sending, model: str) -> str | None:
    prompt, reply = prompt_of(arrival), arrival.reply
    if (prompt.model or "") != model:
        return f"it arrived for the model {quoted(prompt.model)}, and most others for {quoted(model)}"
    if prompt.shortens:
        return f"`{prompt.shortens}` lets the server drop part of the request"
    if reply is None or reply.flaw or reply.is_empty:
        return "the witness saw no whole reply to it" if is_answer(sending.reply) else None
    return (
        None if said_in(reply) == said_in(sending.reply) else "the tool judged another reply than the model's"
    )
