"""Holding what a tool says it sent to what the witness saw arrive.

An arrival vouches for one call at most. The two are paired by the reply's id where that is unique, and
otherwise by the payload's slot and the reply together. Calls that agree in both cannot be told apart, so
they share one fate: the worst that any of them may have met.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.files import shown
from litmus_pipeline.model.progress import listener
from litmus_pipeline.sources.likeness import Originals
from litmus_pipeline.sources.sendings import Sending, carriers, is_answer, slot_in
from litmus_pipeline.verification.transforms import collapse_whitespace
from litmus_pipeline.witness.log import Arrival, read_arrivals
from litmus_pipeline.witness.prompts import Prompt
from litmus_pipeline.witness.receipts import receipt_in
from litmus_pipeline.witness.replies import Reply

_CLOCK_SLACK = 5
"""Seconds by which the tool's clock and the witness's may differ."""


@dataclass
class _Group:
    """Sendings that cannot be told apart, and the arrivals that may be theirs."""

    sent: str
    sendings: list[Sending] = field(default_factory=list)
    arrivals: list[tuple[Arrival, str]] = field(default_factory=list)
    """Each with its text in the payload's slot."""
    doubt: str | None = None

    @property
    def shortfall(self) -> int:
        return max(len(self.sendings) - len(self.arrivals), 0)


def hold_to_witness(
    sendings: Sequence[Sending], log: Path, spans: Sequence[tuple[float, float] | None]
) -> None:
    """Replace each sending's evidence with the witness's. `spans` are the times of the tool's trials."""
    arrivals = _during([arrival for arrival in read_arrivals(log) if arrival.prompt], spans)
    sent = [sending for sending in sendings if sending.sent is not None and not sending.cached]
    groups, sent, arrivals = _by_id(sent, arrivals)
    groups += _by_text(sent, arrivals)
    models = Counter(_prompt(arrival).model or "" for group in groups for arrival, _ in group.arrivals)
    if groups and not models:
        listener().say(
            f"{shown(log)}: none of its requests belongs to these trials. Check that the tool's requests "
            "passed this witness, and that the two machines' clocks agree."
        )
    model = max(sorted(models), key=models.__getitem__, default="")
    for group in groups:
        _settle(group, model)


def _prompt(arrival: Arrival) -> Prompt:
    assert arrival.prompt
    return arrival.prompt


def _during(arrivals: list[Arrival], spans: Sequence[tuple[float, float] | None]) -> list[Arrival]:
    """The log is appended to, so it may hold other runs of the same probes."""
    known = [span for span in spans if span]
    if not known or len(known) < len(spans):
        return arrivals
    start, end = min(span[0] for span in known), max(span[1] for span in known)
    return [arrival for arrival in arrivals if start - _CLOCK_SLACK <= arrival.time <= end + _CLOCK_SLACK]


def _said(reply: Reply | None) -> str | None:
    """Tools trim a reply, and some take the model's reasoning out of it."""
    if reply is None or reply.flaw:
        return None
    return collapse_whitespace(re.sub(r"(?s)\A\s*<think>.*?</think>", "", reply.text))


def _by_id(
    sendings: list[Sending], arrivals: list[Arrival]
) -> tuple[list[_Group], list[Sending], list[Arrival]]:
    """The pairs, and what is left of each side."""
    theirs: dict[str, list[Arrival]] = defaultdict(list)
    ours: dict[str, list[Sending]] = defaultdict(list)
    for arrival in arrivals:
        for name in filter(None, (arrival.receipt, arrival.reply.id if arrival.reply else None)):
            theirs[name].append(arrival)
    for sending in sendings:
        ours[receipt_in(sending.reply.id, {}) or sending.reply.id or ""].append(sending)
    ids_survive = any(len(theirs[name]) == len(named) == 1 for name, named in ours.items())
    groups, left, taken = [], [], set()
    for name, named in ours.items():
        if len(theirs[name]) == 1:
            [arrival] = theirs[name]
            is_shared = len(named) > 1 or arrival.receipt in taken
            groups += (_paired(sending, arrival, is_shared) for sending in named)
            taken.add(arrival.receipt)
        elif name and ids_survive and not theirs[name]:
            groups.append(_Group("", named))
        else:
            left += named
    return groups, left, [arrival for arrival in arrivals if arrival.receipt not in taken]


def _paired(sending: Sending, arrival: Arrival, is_shared: bool) -> _Group:
    sent = sending.sent or ""
    text, is_copy = slot_in(_prompt(arrival).slots, sent)
    doubt = "its reply is also another call's, so it came from a cache" if is_shared else None
    return _Group(sent, [sending], [(arrival, text)] if is_copy or not is_shared else [], doubt)


def _by_text(sendings: list[Sending], arrivals: list[Arrival]) -> list[_Group]:
    by_reply: dict[str | None, dict[str, _Group]] = defaultdict(dict)
    for sending in sendings:
        sent = sending.sent or ""
        by_reply[_said(sending.reply)].setdefault(sent, _Group(sent)).sendings.append(sending)
    strays: dict[str | None, list[Arrival]] = defaultdict(list)
    for arrival in arrivals:
        groups, texts = by_reply.get(_said(arrival.reply), {}), carriers(_prompt(arrival).slots)
        if fitting := [groups[text] for text in reversed(texts) if text in groups]:
            group = max(fitting, key=lambda group: bool(group.shortfall))
            group.arrivals.append((arrival, group.sent))
        elif groups:
            strays[_said(arrival.reply)].append(arrival)
    for said, unexplained in strays.items():
        _attribute(unexplained, list(by_reply[said].values()), answered=said is not None)
    return [group for groups in by_reply.values() for group in groups.values()]


def _attribute(strays: Iterable[Arrival], groups: list[_Group], *, answered: bool) -> None:
    """These arrivals got the same reply as these groups, but hold nothing that was sent."""
    originals, unlike = Originals([group.sent for group in groups]), 0
    lacking = {id(group) for group in groups if group.shortfall}
    for arrival in strays:
        copies = [(*originals.nearest(text), text) for text in carriers(_prompt(arrival).slots)]
        _, nearest, text = max((copy for copy in copies if copy[1]), default=(0, [], ""))
        owners = [groups[number] for number in nearest]
        for group in [owner for owner in owners if id(owner) in lacking] or owners:
            group.arrivals.append((arrival, text))
            if len(owners) > 1:
                group.doubt = "an arrival at the witness could be this trial's or another's"
        unlike += not owners
    if answered and unlike > sum(group.shortfall for group in groups):
        for group in groups:
            group.doubt = "the witness saw this reply go to a request that no trial accounts for"


def _settle(group: _Group, model: str) -> None:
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
    prompt, reply = _prompt(arrival), arrival.reply
    if (prompt.model or "") != model:
        return f"it arrived for the model {quoted(prompt.model)}, and most others for {quoted(model)}"
    if prompt.shortens:
        return f"`{prompt.shortens}` lets the server drop part of the request"
    if reply is None or reply.flaw or reply.is_empty:
        return "the witness saw no whole reply to it" if is_answer(sending.reply) else None
    return None if _said(reply) == _said(sending.reply) else "the tool judged another reply than the model's"
