"""Compares a request as it was sent with the request as it arrived: what was added, lost or limited."""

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
"""The roles whose text every evaluation tool logs exactly as it was sent."""


class RequestChange(NamedTuple):
    """A difference between a request as it was sent and as it arrived."""

    alteration: Alteration | None
    """None for a harmless change, which is only noted."""
    note: str


def worst_request_change(
    call: Call, preserving: PreservingTransforms, *, is_exact: bool, earlier_replies: Collection[str] = ()
) -> RequestChange | None:
    """Return the worst difference between `call.sent` and `call.request`, if both are known and differ.

    `is_exact` is false if what was sent is known only from a tool's log, which shows the texts but only the
    number of tools and images. `earlier_replies` are not compared, since a gateway may respell them.
    """
    sent, arrived = call.sent, call.request
    if sent is None or arrived is None:
        return None
    if limit := limiting_setting(call):
        return RequestChange("context_lost", limit)
    if sent.slots != arrived.slots:
        if not is_exact and (dropped := dropped_part(sent, arrived, ("tool", "image"))):
            return RequestChange("context_lost", dropped)
        sent_slots = _comparable_slots(sent, is_exact, earlier_replies)
        arrived_slots = _comparable_slots(arrived, is_exact, earlier_replies)
        if change := _compare_slots(sent_slots, arrived_slots, preserving, is_exact):
            return change
    if _is_prefilled(arrived) and not _is_prefilled(sent):
        return RequestChange("context_changed", "the start of the model's reply was written for it")
    if arrived.recalls and is_exact:
        return RequestChange("context_changed", f"`{arrived.recalls}` adds context at the server")
    return _harmless_settings_change(sent, arrived)


def dropped_part(sent: Request, arrived: Request, roles: Collection[str]) -> str | None:
    """Describe the first of these roles, if any, that has fewer slots on arrival than were sent."""
    for role in roles:
        before = sum(slot.role == role for slot in sent.slots)
        after = sum(slot.role == role for slot in arrived.slots)
        if after < before:
            return f"of {before} {role} parts, {after} arrived"
    return None


def limiting_setting(call: Call) -> str | None:
    """Describe a setting, if any, that was changed on the way so as to limit what the model may do."""
    if call.sent is None or call.request is None:
        return None
    sent_parameters = _tool_parameters(call.sent)
    for tool, parameters in _tool_parameters(call.request).items():
        if sent_parameters.get(tool, set()) - parameters:
            return f"the tool {quoted(tool)} lost a parameter"

    sent = call.sent.settings
    arrived = call.request.settings or {}
    if sent is None:
        # The log records no settings, but no sender forbids calls in the very request that offers tools.
        forbids_calls = call.request.tools and arrived.get("tool_choice") == []
        return "`tool_choice` was set to none" if forbids_calls else None
    if call.request.tools and arrived.get("tool_choice") not in (None, sent.get("tool_choice")):
        return f"`tool_choice` was set to {quoted(arrived['tool_choice'] or 'none')}"
    if added := sorted(set(arrived.get("stop", ())) - set(sent.get("stop", ()))):
        return f"the stop sequence {quoted(added[0])} was added"
    for name in ("response_format", "constraints"):
        if arrived.get(name) not in (None, sent.get(name)):
            return f"`{name}` was set to {quoted(arrived[name])}"
    if arrived.get("max_tokens", inf) < sent.get("max_tokens", inf) and met_length_limit(call):
        return f"the length limit was set to {arrived['max_tokens']}, and the reply met it"
    return None


def met_length_limit(call: Call) -> bool:
    """True if the reply's ending is `length`, or it has as many tokens as the request allowed.

    Some servers report `stop` whatever ended the reply.
    """
    if call.reply.ending == "length":
        return True
    if call.request is None or call.request.settings is None:
        return False
    limit = call.request.settings.get("max_tokens")
    return limit is not None and call.reply.output_tokens == limit


def _tool_parameters(request: Request) -> dict[str, set[str]]:
    """Return the names of each tool's parameters. Gateways rewrite the rest of a schema without harm."""
    schemas = {name_of_tool(tool): tool["function"].get("parameters") for tool in request.tools or ()}
    return {
        name: set(schema.get("properties") or ()) if isinstance(schema, dict) else set()
        for name, schema in schemas.items()
    }


def _is_prefilled(request: Request) -> bool:
    return bool(request.messages) and request.messages[-1].get("role") == "assistant"


def _comparable_slots(request: Request, is_exact: bool, earlier_replies: Collection[str]) -> list[Slot]:
    if not is_exact:
        return [slot for slot in request.slots if slot.role in _LOGGED_ROLES]
    return [
        slot
        for slot in request.slots
        if not (slot.role in ("assistant", "tool_arguments") and slot.text.strip() in earlier_replies)
    ]


def _compare_slots(
    sent: list[Slot], arrived: list[Slot], preserving: PreservingTransforms, is_exact: bool
) -> RequestChange | None:
    """Return the first text that was lost or, failing that, the first that was added.

    Each sent slot must arrive in its role and, unless it defines a tool, in its order. Its text is struck
    out of the slot that it arrived in, so whatever is left over at the end was added on the way.
    """
    leftovers = [slot.text for slot in arrived]
    start = 0
    for slot in sent:
        for index in range(start, len(arrived)):
            text = leftovers[index]
            is_available = text and arrived[index].role == slot.role
            if is_available and (slot.text in text or preserving.holds(slot.text, text)):
                break
        else:
            note = f"{slot.role} text was dropped or changed: {quoted(slot.text)}"
            return RequestChange("context_lost", note)
        leftovers[index] = _strike_out(slot.text, text, preserving)
        if slot.role not in _TOOL_ROLES:
            start = index

    for slot, leftover in zip(arrived, leftovers, strict=True):
        # A tool's log need not show white space, or all of a tool's result.
        is_excused = not is_exact and (leftover.isspace() or slot.role == "tool_result")
        if leftover and not is_excused:
            return RequestChange("context_changed", f"{slot.role} text was added: {quoted(leftover)}")
    return None


def _strike_out(sent: str, arrived: str, preserving: PreservingTransforms) -> str:
    """Return what is left of an arrived text once the sent text that it matches is taken out."""
    if sent not in arrived:
        return ""  # it is there under a registered transform
    if not preserving.allows_context and preserving.holds(sent, arrived):
        return ""  # a registered transform accounts for the rest
    return arrived.replace(sent, "", 1)


def _harmless_settings_change(sent: Request, arrived: Request) -> RequestChange | None:
    old, new = sent.settings, arrived.settings
    if old is None or new is None or old == new:
        return None
    names = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    return RequestChange(None, f"settings were changed on the way: {', '.join(names)}")
