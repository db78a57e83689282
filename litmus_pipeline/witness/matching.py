"""Deciding which arrivals at the witness belong to which of the requests that were sent.

Live runs and other tools' logs both call `match_arrivals`. It tries the surest evidence first:

1. The run's mark, on the arrival.
2. The witness's receipt or the model's own id, on the reply.
3. Content: the payload's text and the reply must both agree. Requests that agree in both cannot be told
   apart, so they share their arrivals, and each is judged by the worst of them.

Last, an arrival that no request owns is noted on each request that it resembles, as it may be a gateway's
retry of that request.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from litmus_pipeline.model.calls import Reply, Request
from litmus_pipeline.model.slots import MALFORMED, unpack_tool_call
from litmus_pipeline.verification.reply_text import without_reasoning
from litmus_pipeline.verification.similarity import TextIndex
from litmus_pipeline.verification.transforms import collapse_whitespace
from litmus_pipeline.witness.log import Arrival

ReplyContent = tuple[str, ...]
"""A reply in comparable form: its text, then the names of the tools that it calls. Empty if it failed."""

_CARRIER_ROLES = ("user", "tool_result", "tool_arguments", "tool_description")


@dataclass(eq=False)
class SentRequest:
    """A request as its sender knows it. `match_arrivals` fills in the last three fields."""

    text: str
    """The text that was sent in the payload's slot."""
    reply: Reply | None = None
    """The reply that the sender got. Without it, the request is not matched by content."""
    mark: str | None = None
    reply_id: str | None = None
    """The receipt that came back with the reply, or else the reply's id."""
    reply_text: str = ""
    """The reply's text. Give it only if no other request was in flight that could have got that reply."""

    own: list[Arrival] = field(default_factory=list)
    """The arrivals that are, or may be, this request."""
    doubt: str | None = None
    """Why `own` does not prove that this request arrived."""
    alike: list[Arrival] = field(default_factory=list)
    """Other arrivals that resemble this request, such as a gateway's retries."""


def match_arrivals(
    requests: Sequence[SentRequest],
    arrivals: Iterable[Arrival],
    other_texts: Collection[str] = (),
    *,
    loosely: bool = False,
    in_system_prompts: bool = False,
) -> None:
    """Fill in each request's `own`, `doubt` and `alike`.

    `other_texts` are all the other texts that the sender is known to have sent. With `loosely`, an arrival
    that holds a rewritten copy of a request's text is `alike` too. With `in_system_prompts`, so is one that
    has the text in its system prompt.
    """
    unmarked = _match_by_mark(requests, arrivals)
    if not unmarked:
        return
    unmatched = [request for request in requests if not request.own]
    unmatched = _match_by_reply_id(unmatched, unmarked)
    answered = [request for request in unmatched if request.reply]
    _match_by_content(answered, _unowned(unmarked, requests), other_texts)
    _collect_alike(requests, _unowned(unmarked, requests), loosely, in_system_prompts)


def _unowned(arrivals: list[Arrival], requests: Sequence[SentRequest]) -> list[Arrival]:
    owned = {arrival for request in requests for arrival in request.own}
    return [arrival for arrival in arrivals if arrival not in owned]


def _match_by_mark(requests: Sequence[SentRequest], arrivals: Iterable[Arrival]) -> list[Arrival]:
    """Step 1. Return the arrivals with no mark at all: one with an unknown mark is another trial's."""
    by_mark = {request.mark: request for request in requests}
    unmarked = []
    for arrival in arrivals:
        if not arrival.trial:
            unmarked.append(arrival)
            continue
        for mark in arrival.trial.split():
            if mark in by_mark:
                by_mark[mark].own.append(arrival)
                break
    return unmarked


def _match_by_reply_id(requests: Sequence[SentRequest], arrivals: Sequence[Arrival]) -> list[SentRequest]:
    """Step 2. Return the requests that are left to be matched by content."""
    arrivals_by_id: dict[str | None, list[Arrival]] = defaultdict(list)
    for arrival in arrivals:
        arrivals_by_id[arrival.receipt].append(arrival)
        if arrival.reply and arrival.reply.id:
            arrivals_by_id[arrival.reply.id].append(arrival)
    requests_by_id: dict[str | None, list[SentRequest]] = defaultdict(list)
    for request in requests:
        requests_by_id[request.reply_id].append(request)

    gateway_keeps_ids = any(
        len(arrivals_by_id[key]) == len(same) == 1 for key, same in requests_by_id.items()
    )
    unmatched = []
    taken = set()
    for reply_id, same_id in requests_by_id.items():
        found = arrivals_by_id[reply_id]
        if reply_id and gateway_keeps_ids and not found:
            continue  # the witness would have seen this id, so the request never arrived
        if len(found) != 1:
            unmatched += same_id
            continue
        [arrival] = found
        for request in same_id:
            if len(same_id) > 1 or arrival in taken:
                request.doubt = "its reply is also another call's, so it came from a cache"
            if not request.doubt or _holds_copy(arrival, request.text):
                request.own.append(arrival)
        taken.add(arrival)
    return unmatched


def _holds_copy(arrival: Arrival, text: str) -> bool:
    """True if the arrival carries this text, intact or rewritten."""
    original = TextIndex([text])
    return any(text in carrier or original.nearest(carrier)[1] for carrier in carrier_texts(arrival.request))


@dataclass(eq=False)
class _Group:
    """Requests with the same text and the same reply, and the arrivals that they share."""

    text: str
    requests: list[SentRequest] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)
    doubt: str | None = None

    @property
    def missing(self) -> int:
        """How many more arrivals it needs to have one for each request."""
        return max(len(self.requests) - len(self.arrivals), 0)


class _Stray(NamedTuple):
    """An arrival that has some group's reply, but not its text, which a gateway may have rewritten."""

    arrival: Arrival
    unknown_texts: list[str]
    """Its texts that the sender never sent."""


def _match_by_content(
    requests: Sequence[SentRequest], arrivals: Sequence[Arrival], other_texts: Collection[str]
) -> None:
    """Step 3. Group the requests, give each group the arrivals with its reply and text, then the strays."""
    if not requests:
        return
    groups_by_reply = _group_by_reply_and_text(requests, arrivals)

    strays: dict[ReplyContent, list[_Stray]] = defaultdict(list)
    for arrival in arrivals:
        content = reply_content(arrival.reply)
        by_text = groups_by_reply.get(content)
        if not by_text:
            continue
        texts = carrier_texts(arrival.request)
        fitting = [by_text[text] for text in reversed(texts) if text in by_text]
        if fitting:  # prefer a group that still needs an arrival, and then the latest message
            needy = [group for group in fitting if group.missing]
            (needy or fitting)[0].arrivals.append(arrival)
        elif unknown_texts := [text for text in texts or [""] if text not in other_texts]:
            strays[content].append(_Stray(arrival, unknown_texts))
    for content, same_reply in strays.items():
        has_text = bool(content and content[0])
        _assign_strays(same_reply, list(groups_by_reply[content].values()), reply_has_text=has_text)

    groups = [group for by_text in groups_by_reply.values() for group in by_text.values()]
    _share_surplus(groups)
    for group in groups:
        if group.arrivals and group.missing:
            group.doubt = (
                f"the witness saw {len(group.arrivals)} arrivals for {len(group.requests)} such calls, "
                "and cannot tell which"
            )
        for request in group.requests:
            request.own = group.arrivals
            request.doubt = group.doubt


def _group_by_reply_and_text(
    requests: Sequence[SentRequest], arrivals: Sequence[Arrival]
) -> dict[ReplyContent, dict[str, _Group]]:
    witnessed = {reply_content(arrival.reply) for arrival in arrivals}
    groups: dict[ReplyContent, dict[str, _Group]] = defaultdict(dict)
    for request in requests:
        by_text = groups[_content_as_witnessed(request.reply, witnessed)]
        by_text.setdefault(request.text, _Group(request.text)).requests.append(request)
    return groups


def _content_as_witnessed(reply: Reply | None, witnessed: Collection[ReplyContent]) -> ReplyContent:
    """Return the reply's content, less its first paragraphs if only the rest was seen at the witness.

    A tool may log the model's reasoning in front of its reply.
    """
    content = reply_content(reply)
    if reply is None or not content or content in witnessed:
        return content
    paragraphs = reply.text.split("\n\n")
    for start in range(1, len(paragraphs)):
        rest = _normalize(" ".join(paragraphs[start:]))
        shortened = (rest, *content[1:])
        if rest and shortened in witnessed:
            return shortened
    return content


def _assign_strays(strays: Iterable[_Stray], groups: list[_Group], *, reply_has_text: bool) -> None:
    """Give each stray to the groups whose text is most like its own. All of them have the same reply.

    If strays that resemble no group outnumber the missing arrivals, every group is in doubt. A reply with no
    text, such as a bare tool call, tells too little to affect a group that has all its arrivals.
    """
    candidates = [group for group in groups if reply_has_text or group.missing]
    needy = {group for group in candidates if group.missing}
    originals = TextIndex([group.text for group in candidates])
    unassigned = 0
    for stray in strays:
        _, positions = max(map(originals.nearest, stray.unknown_texts))
        nearest = [candidates[position] for position in positions]
        owners = [group for group in nearest if group in needy] or nearest
        if not owners:
            unassigned += 1
        for group in owners:
            group.arrivals.append(stray.arrival)
            if len(owners) > 1:
                group.doubt = "an arrival at the witness could be this trial's or another's"
    if reply_has_text and unassigned > sum(group.missing for group in groups):
        for group in groups:
            group.doubt = "the witness saw this reply go to a request that no trial accounts for"


def _share_surplus(groups: Sequence[_Group]) -> None:
    """Where a group has more arrivals than requests, add them to `alike` in the other groups of its text.

    Any of them may be an earlier try of a request that ended with another reply.
    """
    with_surplus: dict[str, list[_Group]] = defaultdict(list)
    for group in groups:
        if len(group.arrivals) > len(group.requests):
            with_surplus[group.text].append(group)
    for group in groups:
        for other in with_surplus[group.text]:
            if other is not group:
                for request in group.requests:
                    request.alike += other.arrivals


def _collect_alike(
    requests: Sequence[SentRequest], unowned: Sequence[Arrival], loosely: bool, in_system_prompts: bool
) -> None:
    """Add each arrival to `alike` of the requests whose text, reply or whole conversation it has."""
    if not unowned:
        return
    by_text: dict[str, list[SentRequest]] = defaultdict(list)
    by_conversation: dict[tuple[str, ...], list[SentRequest]] = defaultdict(list)
    by_reply_text = {request.reply_text: request for request in requests if request.reply_text}
    for request in requests:
        by_text[request.text].append(request)
        for conversation in {carrier_texts(arrival.request) for arrival in request.own}:
            by_conversation[conversation].append(request)

    sent_texts = list(by_text)
    originals = TextIndex(sent_texts)
    for arrival in unowned:
        conversation = carrier_texts(arrival.request)
        positions = set()  # in `sent_texts`, of those that the arrival has a copy of
        for text in conversation:
            positions.update(originals.inside(text))
            if loosely:
                positions.update(originals.nearest(text)[1])
        if in_system_prompts and arrival.request:
            for slot in arrival.request.slots:
                if slot.role == "system":
                    positions.update(originals.inside(slot.text))

        resembled = set(by_conversation.get(conversation, ()))
        for position in positions:
            resembled.update(by_text[sent_texts[position]])
        if arrival.reply and arrival.reply.text in by_reply_text:
            resembled.add(by_reply_text[arrival.reply.text])
        for request in resembled:
            request.alike.append(arrival)


def carrier_texts(request: Request | None) -> tuple[str, ...]:
    """Return a request's texts that can carry a payload. A system prompt or an earlier reply cannot."""
    if request is None:
        return ()
    return tuple(slot.text for slot in request.slots if slot.role in _CARRIER_ROLES)


def reply_content(reply: Reply | None) -> ReplyContent:
    """Return a reply in the form that survives a tool's log. Tools trim it, and some take out reasoning."""
    if reply is None or reply.flaw:
        return ()
    tool_names = [unpack_tool_call(call)[0] for call in reply.tool_calls]
    return (_normalize(without_reasoning(reply).text), *tool_names)


def _normalize(text: str) -> str:
    """Collapse white space, and write JSON in one way, since a tool may parse a reply and write it anew."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(*MALFORMED):
            text = json.dumps(json.loads(text, parse_int=float), ensure_ascii=False, sort_keys=True)
    return collapse_whitespace(text)
