"""Pairing a tool's calls with the arrivals at the witness.

An arrival vouches for one call at most. The two are paired by the reply's id where that is unique, and
otherwise by the payload's slot and the reply together. Calls that agree in both cannot be told apart, so
they share one fate: the worst that any of them may have met.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from litmus_pipeline.sources.likeness import Originals
from litmus_pipeline.sources.logged import LoggedTrial
from litmus_pipeline.sources.sendings import Sending, carriers, slot_in
from litmus_pipeline.verification.transforms import collapse_whitespace
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.prompts import Prompt
from litmus_pipeline.witness.receipts import receipt_in
from litmus_pipeline.witness.replies import Reply
from litmus_pipeline.witness.slots import call_of

_Said = tuple[str, ...]
"""A reply's words, then the tools that it calls. It is empty for one that failed."""

_CLOCK_SLACK = 5
"""Seconds by which the tool's clock and the witness's may differ."""


@dataclass
class Group:
    """Sendings that cannot be told apart, and the arrivals that may be theirs."""

    sent: str
    sendings: list[Sending] = field(default_factory=list)
    arrivals: list[tuple[Arrival, str]] = field(default_factory=list)
    """Each with its text in the payload's slot."""
    doubt: str | None = None

    @property
    def shortfall(self) -> int:
        return max(len(self.sendings) - len(self.arrivals), 0)


class Run:
    """What the tool's log says of the run as a whole."""

    def __init__(self) -> None:
        self._spans: list[tuple[float, float] | None] = []
        self._texts: set[int] = set()

    def add(self, trial: LoggedTrial) -> None:
        self._spans += [trial.during] if trial.calls else []
        self._texts.update(map(hash, trial.other_texts))
        for call in trial.calls:
            self._texts.update(map(hash, carriers(call.slots or ())))

    def sent(self, text: str) -> bool:
        return hash(text) in self._texts

    def within(self, arrivals: list[Arrival]) -> list[Arrival]:
        """The witness's log is appended to, so it may hold other runs of the same probes."""
        known = [span for span in self._spans if span]
        if not known or len(known) < len(self._spans):
            return arrivals
        start, end = min(span[0] for span in known), max(span[1] for span in known)
        return [each for each in arrivals if start - _CLOCK_SLACK <= each.time <= end + _CLOCK_SLACK]


def paired(sendings: list[Sending], arrivals: list[Arrival], run: Run) -> list[Group]:
    groups, sendings, arrivals = _by_id(sendings, run.within(arrivals))
    return groups + _by_text(sendings, arrivals, run)


def prompt_of(arrival: Arrival) -> Prompt:
    assert arrival.prompt
    return arrival.prompt


def said_in(reply: Reply | None) -> _Said:
    """Tools trim a reply, and some take the model's reasoning out of it."""
    if reply is None or reply.flaw:
        return ()
    words = collapse_whitespace(re.sub(r"(?s)\A\s*<think>.*?</think>", "", reply.text))
    return (words, *(call_of(call)[0] for call in reply.tool_calls))


def _by_id(
    sendings: list[Sending], arrivals: list[Arrival]
) -> tuple[list[Group], list[Sending], list[Arrival]]:
    """The pairs, and what is left of each side."""
    theirs: dict[str, list[Arrival]] = defaultdict(list)
    ours: dict[str, list[Sending]] = defaultdict(list)
    for arrival in arrivals:
        for name in filter(None, (arrival.receipt, arrival.reply.id if arrival.reply else None)):
            theirs[name].append(arrival)
    for sending in sendings:
        ours[receipt_in(sending.reply.id, {}) or sending.reply.id or ""].append(sending)
    ids_survive = any(len(theirs[name]) == len(named) == 1 for name, named in ours.items())
    groups: list[Group] = []
    left, taken = [], set()
    for name, named in ours.items():
        if len(theirs[name]) == 1:
            [arrival] = theirs[name]
            is_shared = len(named) > 1 or arrival.receipt in taken
            groups += (_pair(sending, arrival, is_shared) for sending in named)
            taken.add(arrival.receipt)
        elif name and ids_survive and not theirs[name]:
            groups.append(Group("", named))
        else:
            left += named
    return groups, left, [arrival for arrival in arrivals if arrival.receipt not in taken]


def _pair(sending: Sending, arrival: Arrival, is_shared: bool) -> Group:
    sent = sending.sent or ""
    text, is_copy = slot_in(prompt_of(arrival).slots, sent)
    doubt = "its reply is also another call's, so it came from a cache" if is_shared else None
    return Group(sent, [sending], [(arrival, text)] if is_copy or not is_shared else [], doubt)


def _by_text(sendings: list[Sending], arrivals: list[Arrival], run: Run) -> list[Group]:
    by_reply: dict[_Said, dict[str, Group]] = defaultdict(dict)
    for sending in sendings:
        sent = sending.sent or ""
        by_reply[said_in(sending.reply)].setdefault(sent, Group(sent)).sendings.append(sending)
    strays: dict[_Said, list[tuple[Arrival, list[str]]]] = defaultdict(list)
    for arrival in arrivals:
        groups, texts = by_reply.get(said_in(arrival.reply), {}), carriers(prompt_of(arrival).slots)
        if fitting := [groups[text] for text in reversed(texts) if text in groups]:
            group = max(fitting, key=lambda group: bool(group.shortfall))
            group.arrivals.append((arrival, group.sent))
        elif groups and (foreign := [text for text in texts or [""] if not run.sent(text)]):
            strays[said_in(arrival.reply)].append((arrival, foreign))
    for said, unexplained in strays.items():
        _attribute(unexplained, list(by_reply[said].values()), is_telling=any(said[:1]))
    return [group for groups in by_reply.values() for group in groups.values()]


def _attribute(strays: Iterable[tuple[Arrival, list[str]]], groups: list[Group], *, is_telling: bool) -> None:
    """These arrivals got the same reply as these groups, and hold texts that the tool never sent.

    A reply without words, such as a tool call, tells too little to cast doubt on a group that is complete.
    """
    suspects = [group for group in groups if is_telling or group.shortfall]
    originals, unlike = Originals([group.sent for group in suspects]), 0
    lacking = {id(group) for group in suspects if group.shortfall}
    for arrival, texts in strays:
        copies = [(*originals.nearest(text), text) for text in texts]
        _, nearest, text = max((copy for copy in copies if copy[1]), default=(0, [], ""))
        owners = [suspects[number] for number in nearest]
        owners = [owner for owner in owners if id(owner) in lacking] or owners
        for group in owners:
            group.arrivals.append((arrival, text))
            if len(owners) > 1:
                group.doubt = "an arrival at the witness could be this trial's or another's"
        unlike += not owners
    if is_telling and unlike > sum(group.shortfall for group in groups):
        for group in groups:
            group.doubt = "the witness saw this reply go to a request that no trial accounts for"
