"""Which of the witness's arrivals belong to which request. Live runs and tools' logs both ask `match`.

A name settles it: the run's mark on the request, the witness's receipt on the reply, or the reply's own id.
Without one, the payload's slot and the reply must both agree. Requests that agree in both cannot be told
apart, so they share their arrivals, and with them the worst that any of them may have met.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from litmus_pipeline.model.calls import Reply, Request
from litmus_pipeline.model.slots import MALFORMED, call_of
from litmus_pipeline.verification.reasoning import without_reasoning
from litmus_pipeline.verification.similarity import Originals
from litmus_pipeline.verification.transforms import collapse_whitespace
from litmus_pipeline.witness.log import Arrival

Said = tuple[str, ...]
"""A reply's words, then the tools that it calls. It is empty for one that failed."""

_CARRIERS = ("user", "tool_result", "tool_arguments", "tool_description")


@dataclass(eq=False)
class Sending:
    """A request as its sender knows it, and what `match` finds for it."""

    text: str
    """What stood in the payload's slot."""
    reply: Reply | None = None
    """What came back. With None, only a name can tie an arrival to it."""
    mark: str | None = None
    reply_name: str | None = None
    """The witness's receipt, or else the reply's id."""
    heard: str = ""
    """The text that came back, where no other request was under way that could have got it."""

    own: list[Arrival] = field(default_factory=list)
    """The arrivals that are, or may be, this request."""
    doubt: str | None = None
    """Why those cannot vouch for it."""
    alike: list[Arrival] = field(default_factory=list)
    """Arrivals that no sending accounts for, and that hold its text or repeat its own, as retries do."""


def match(
    sendings: Sequence[Sending],
    arrivals: Iterable[Arrival],
    other_texts: Collection[str] = (),
    *,
    loosely: bool = False,
    in_system_prompts: bool = False,
) -> None:
    """Fill in what belongs to each sending.

    `other_texts` are all else that the sender is known to have sent. With `loosely`, an arrival that holds a
    rewritten copy of a sending's text is alike too. With `in_system_prompts`, so is one that has it there.
    """
    unmarked = _by_mark(sendings, arrivals)
    unnamed = _by_reply_name([each for each in sendings if not each.own], unmarked)
    _by_content([each for each in unnamed if each.reply], _unowned(unmarked, sendings), other_texts)
    _gather_alike(sendings, _unowned(unmarked, sendings), loosely, in_system_prompts)


def said_in(reply: Reply | None) -> Said:
    """Tools trim a reply, and some take the model's reasoning out of it."""
    if reply is None or reply.flaw:
        return ()
    return (_words(without_reasoning(reply).text), *(call_of(call)[0] for call in reply.tool_calls))


def _words(text: str) -> str:
    """In one spelling, since a tool may parse a reply that is JSON and write it anew."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(*MALFORMED):
            text = json.dumps(json.loads(text, parse_int=float), ensure_ascii=False, sort_keys=True)
    return collapse_whitespace(text)


def carried_by(request: Request | None) -> tuple[str, ...]:
    """The texts that can carry a payload. A system prompt or an earlier reply that quotes it does not."""
    return tuple(slot.text for slot in (request.slots if request else ()) if slot.role in _CARRIERS)


def _unowned(arrivals: list[Arrival], sendings: Sequence[Sending]) -> list[Arrival]:
    owned = {arrival for sending in sendings for arrival in sending.own}
    return [arrival for arrival in arrivals if arrival not in owned]


def _by_mark(sendings: Sequence[Sending], arrivals: Iterable[Arrival]) -> list[Arrival]:
    """Returns the arrivals that bear no run's mark."""
    marked, unmarked = {sending.mark: sending for sending in sendings}, []
    for arrival in arrivals:
        if not arrival.trial:
            unmarked.append(arrival)
        elif mark := next((mark for mark in arrival.trial.split() if mark in marked), None):
            marked[mark].own.append(arrival)
    return unmarked


def _by_reply_name(sendings: Sequence[Sending], arrivals: Sequence[Arrival]) -> list[Sending]:
    """Returns the sendings that no name settles."""
    theirs: dict[str | None, list[Arrival]] = defaultdict(list)
    ours: dict[str | None, list[Sending]] = defaultdict(list)
    for arrival in arrivals:
        theirs[arrival.receipt].append(arrival)
        if arrival.reply and arrival.reply.id:
            theirs[arrival.reply.id].append(arrival)
    for sending in sendings:
        ours[sending.reply_name].append(sending)

    names_survive = any(len(theirs[name]) == len(named) == 1 for name, named in ours.items())
    unsettled, taken = [], set()
    for name, named in ours.items():
        if len(theirs[name]) == 1:
            [arrival] = theirs[name]
            for sending in named:
                if len(named) > 1 or arrival in taken:
                    sending.doubt = "its reply is also another call's, so it came from a cache"
                if not sending.doubt or _holds_copy(arrival, sending.text):
                    sending.own.append(arrival)
            taken.add(arrival)
        elif not (name and names_survive and not theirs[name]):
            unsettled += named
    return unsettled


def _holds_copy(arrival: Arrival, text: str) -> bool:
    original = Originals([text])
    return any(text in each or original.nearest(each)[1] for each in carried_by(arrival.request))


@dataclass(eq=False)
class _Group:
    """Sendings with the same text and reply."""

    text: str
    sendings: list[Sending] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)
    doubt: str | None = None

    @property
    def shortfall(self) -> int:
        return max(len(self.sendings) - len(self.arrivals), 0)


def _by_content(
    sendings: Sequence[Sending], arrivals: Sequence[Arrival], other_texts: Collection[str]
) -> None:
    if not sendings:
        return
    heard = {said_in(arrival.reply) for arrival in arrivals}
    by_reply: dict[Said, dict[str, _Group]] = defaultdict(dict)
    for sending in sendings:
        group = by_reply[_as_heard(sending.reply, heard)].setdefault(sending.text, _Group(sending.text))
        group.sendings.append(sending)

    strays: dict[Said, list[tuple[Arrival, list[str]]]] = defaultdict(list)
    for arrival in arrivals:
        groups, texts = by_reply.get(said_in(arrival.reply), {}), carried_by(arrival.request)
        if fitting := [groups[text] for text in reversed(texts) if text in groups]:
            max(fitting, key=lambda group: bool(group.shortfall)).arrivals.append(arrival)
        elif groups and (foreign := [text for text in texts or [""] if text not in other_texts]):
            strays[said_in(arrival.reply)].append((arrival, foreign))
    for said, unexplained in strays.items():
        _attribute(unexplained, list(by_reply[said].values()), is_telling=any(said[:1]))

    all_groups = [group for groups in by_reply.values() for group in groups.values()]
    _share_surplus(all_groups)
    for group in all_groups:
        if group.arrivals and group.shortfall:
            seen, sent = len(group.arrivals), len(group.sendings)
            group.doubt = f"the witness saw {seen} arrivals for {sent} such calls, and cannot tell which"
        for sending in group.sendings:
            sending.own, sending.doubt = group.arrivals, group.doubt


def _share_surplus(groups: Sequence[_Group]) -> None:
    """Of more arrivals than sendings, any may be a retry of a sending that ended with another reply."""
    crowded: dict[str, list[_Group]] = defaultdict(list)
    for group in groups:
        if len(group.arrivals) > len(group.sendings):
            crowded[group.text].append(group)
    for group in groups:
        others = [each for other in crowded[group.text] if other is not group for each in other.arrivals]
        for sending in group.sendings:
            sending.alike += others


def _as_heard(reply: Reply | None, heard: Collection[Said]) -> Said:
    """What the reply says, without any leading paragraphs that the witness did not hear as its text.

    A tool may put the model's reasoning there.
    """
    said = said_in(reply)
    if reply is None or not said or said in heard:
        return said
    paragraphs = reply.text.split("\n\n")
    ends = (_words(" ".join(paragraphs[start:])) for start in range(1, len(paragraphs)))
    return next(((end, *said[1:]) for end in ends if end and (end, *said[1:]) in heard), said)


def _attribute(
    strays: Iterable[tuple[Arrival, list[str]]], groups: list[_Group], *, is_telling: bool
) -> None:
    """These arrivals got the same reply as these groups, and hold texts that the sender never sent.

    A reply without words, such as a tool call, tells too little to cast doubt on a group that is complete.
    """
    suspects = [group for group in groups if is_telling or group.shortfall]
    originals, unlike = Originals([group.text for group in suspects]), 0
    lacking = {group for group in suspects if group.shortfall}
    for arrival, texts in strays:
        _, nearest = max(map(originals.nearest, texts))
        owners = [suspects[number] for number in nearest]
        owners = [owner for owner in owners if owner in lacking] or owners
        for group in owners:
            group.arrivals.append(arrival)
            if len(owners) > 1:
                group.doubt = "an arrival at the witness could be this trial's or another's"
        unlike += not owners
    if is_telling and unlike > sum(group.shortfall for group in groups):
        for group in groups:
            group.doubt = "the witness saw this reply go to a request that no trial accounts for"


def _gather_alike(
    sendings: Sequence[Sending], arrivals: Sequence[Arrival], loosely: bool, in_system_prompts: bool
) -> None:
    if not arrivals:
        return
    by_text: dict[str, list[Sending]] = defaultdict(list)
    by_request: dict[tuple[str, ...], list[Sending]] = defaultdict(list)
    by_reply = {sending.heard: [sending] for sending in sendings if sending.heard}
    for sending in sendings:
        by_text[sending.text].append(sending)
        for texts in {carried_by(arrival.request) for arrival in sending.own}:
            by_request[texts].append(sending)

    sent = list(by_text)
    originals = Originals(sent)
    for arrival in arrivals:
        texts = carried_by(arrival.request)
        copied = [at for text in texts for at in originals.inside(text)]
        if loosely:
            copied += [at for text in texts for at in originals.nearest(text)[1]]
        if in_system_prompts and arrival.request:
            prompts = (slot.text for slot in arrival.request.slots if slot.role == "system")
            copied += [at for text in prompts for at in originals.inside(text)]
        holders = [each for at in copied for each in by_text[sent[at]]]
        hearers = by_reply.get(arrival.reply.text, []) if arrival.reply else []
        for sending in dict.fromkeys([*holders, *hearers, *by_request.get(texts, ())]):
            sending.alike.append(arrival)
