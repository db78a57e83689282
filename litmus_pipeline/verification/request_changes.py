"""A request as it was sent against the same request as it arrived: what was added, lost or limited."""

from collections.abc import Collection
from math import inf
from typing import NamedTuple

from litmus_pipeline.model.calls import Call, Request
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.slots import Slot, name_of_tool
from litmus_pipeline.model.vocabulary import Alteration
from litmus_pipeline.verification.transforms import PreservingTransforms

_TOOL_ROLES = ("tool", "tool_description")
_LOGGED_ROLES = ("system", "user", "tool_result")
"""What every tool's log shows as it was sent."""


class RequestChange(NamedTuple):
    alteration: Alteration | None
    """None for a change that is only noted."""
    note: str


def worst_request_change(
    call: Call, preserving: PreservingTransforms, *, is_exact: bool, models_words: Collection[str] = ()
) -> RequestChange | None:
    """The worst difference between `call.sent` and `call.request`.

    Unless `is_exact`, what was sent is a tool's account, which shows its texts but only the number of its
    tools and images. `models_words` are earlier replies, which a gateway may respell.
    """
    sent, arrived = call.sent, call.request
    if sent is None or arrived is None:
        return None
    if limit := limiting_setting(call):
        return RequestChange("context_lost", limit)
    if sent.slots != arrived.slots:
        if is_exact:
            old, new = (
                [slot for slot in request.slots if not _is_quoted_reply(slot, models_words)]
                for request in (sent, arrived)
            )
        elif dropped := dropped_part(sent, arrived, ("tool", "image")):
            return RequestChange("context_lost", dropped)
        else:
            old, new = (
                [slot for slot in each.slots if slot.role in _LOGGED_ROLES] for each in (sent, arrived)
            )
        if change := _compare(old, new, preserving, is_exact):
            return change
    if _is_prefilled(arrived) and not _is_prefilled(sent):
        return RequestChange("context_changed", "the start of the model's reply was written for it")
    if arrived.recalls and is_exact:
        return RequestChange("context_changed", f"`{arrived.recalls}` adds context at the server")
    return _other_settings(sent, arrived)


def dropped_part(sent: Request, arrived: Request, roles: Collection[str]) -> str | None:
    """In words, the first of these roles of which fewer slots arrived than were sent."""
    for role in roles:
        before, after = (sum(slot.role == role for slot in request.slots) for request in (sent, arrived))
        if after < before:
            return f"of {before} {role} parts, {after} arrived"
    return None


def limiting_setting(call: Call) -> str | None:
    """In words, a setting that was changed on the way so as to limit what the model may do."""
    if call.sent is None or call.request is None:
        return None
    before, after = _parameters(call.sent), _parameters(call.request)
    if emptied := [name for name, keys in after.items() if before.get(name, set()) - keys]:
        return f"the tool {quoted(emptied[0])} lost a parameter"
    old, new = call.sent.settings, call.request.settings or {}
    if old is None:  # no tool forbids calls in the very request that it offers them in
        is_forbidden = call.request.tools and new.get("tool_choice") == []
        return "`tool_choice` was set to none" if is_forbidden else None
    if call.request.tools and new.get("tool_choice") not in (None, old.get("tool_choice")):
        return f"`tool_choice` was set to {quoted(new['tool_choice'] or 'none')}"
    if added := sorted(set(new.get("stop", ())) - set(old.get("stop", ()))):
        return f"the stop sequence {quoted(added[0])} was added"
    for name in ("response_format", "constraints"):
        if new.get(name) not in (None, old.get(name)):
            return f"`{name}` was set to {quoted(new[name])}"
    if new.get("max_tokens", inf) < old.get("max_tokens", inf) and met_length_limit(call):
        return f"the length limit was set to {new['max_tokens']}, and the reply met it"
    return None


def _parameters(request: Request) -> dict[str, set[str]]:
    """The names of each tool's parameters. Gateways rewrite the rest of a schema without harm."""
    schemas = {name_of_tool(tool): tool["function"].get("parameters") for tool in request.tools or ()}
    return {
        name: set(schema.get("properties") or ()) if isinstance(schema, dict) else set()
        for name, schema in schemas.items()
    }


def met_length_limit(call: Call) -> bool:
    """Some servers write `stop` whatever ended the reply, so its length is looked at too."""
    limit = ((call.request and call.request.settings) or {}).get("max_tokens")
    return call.reply.ending == "length" or (limit is not None and call.reply.output_tokens == limit)


def _is_prefilled(request: Request) -> bool:
    return any(message.get("role") == "assistant" for message in request.messages[-1:])


def _is_quoted_reply(slot: Slot, models_words: Collection[str]) -> bool:
    return slot.role in ("assistant", "tool_arguments") and slot.text.strip() in models_words


def _compare(
    sent: list[Slot], arrived: list[Slot], preserving: PreservingTransforms, is_exact: bool
) -> RequestChange | None:
    """Each slot that was sent must arrive in its role and, unless it is a tool's, in its order."""
    extra = [slot.text for slot in arrived]
    """What is left of each arrived slot once all that was sent is taken out."""
    next_turn = 0
    for slot in sent:
        places = [at for at in range(next_turn, len(arrived)) if arrived[at].role == slot.role and extra[at]]
        at = _place_of(slot.text, places, extra, preserving)
        if at is None:
            return RequestChange(
                "context_lost", f"{slot.role} text was dropped or changed: {quoted(slot.text)}"
            )
        if slot.text in extra[at]:
            rest = extra[at].replace(slot.text, "", 1)
            is_all = not preserving.allows_context and preserving.holds(slot.text, extra[at])
            extra[at] = "" if is_all else rest
        else:
            extra[at] = ""  # it is there under a registered transform
        next_turn = next_turn if slot.role in _TOOL_ROLES else at

    for slot, rest in zip(arrived, extra, strict=True):
        if rest if is_exact else rest.strip() and slot.role != "tool_result":
            return RequestChange("context_changed", f"{slot.role} text was added: {quoted(rest)}")
    return None


def _place_of(text: str, places: list[int], texts: list[str], preserving: PreservingTransforms) -> int | None:
    for at in places:
        if text in texts[at] or preserving.holds(text, texts[at]):
            return at
    return None


def _other_settings(sent: Request, arrived: Request) -> RequestChange | None:
    old, new = sent.settings, arrived.settings
    if old is None or new is None or old == new:
        return None
    names = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    return RequestChange(None, f"settings were changed on the way: {', '.join(names)}")
