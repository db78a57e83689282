"""The conversation that is stored with a record, for people to read and for another judge."""

import json
from collections.abc import Sequence
from itertools import takewhile

from litmus_pipeline.model.calls import Call
from litmus_pipeline.model.slots import Message, without_media
from litmus_pipeline.verification.inputs import Observation
from litmus_pipeline.verification.proofs.arrived import ArrivalResult

_REPEATED = "[as in the request before] "


def transcript_json(observed: Observation, calls: Sequence[Call], arrival: ArrivalResult) -> str:
    """Return the request that shows the payload's arrival, and every reply from then on.

    `messages` ends with the `replies`. `inputs` has what the model was told between them.
    """
    shown_call = arrival.call or next(iter(calls), None)
    request = shown_call.request if shown_call else None
    answered = [call for call in calls if not call.reply.is_empty]
    messages = [call.reply.message() for call in answered]
    returned = observed.returned.strip()
    if returned and not any(returned in call.reply.text for call in answered):
        messages.append({"role": "assistant", "content": observed.returned})
    request_messages = without_media(request.messages) if request else []
    witnessed = [call for call in observed.calls if call.receipt and call.reply.status]
    transcript = {
        "messages": [*request_messages, *messages],
        "tools": request and request.tools,
        "replies": len(messages),
        "inputs": _later_inputs(answered, request.messages if request else []),
        "model": request and request.model,
        "note": arrival.note,
        "calls": [
            {"request": call.receipt, "model": call.request and call.request.model} for call in witnessed
        ],
        **observed.notes,
    }
    return json.dumps({key: value for key, value in transcript.items() if value or value == 0})


def _later_inputs(answered: Sequence[Call], previous: list[Message]) -> dict[int, list[Message]]:
    """Return what each call's request added, by its position. `previous` is the request that is shown."""
    inputs = {}
    for position, call in enumerate(answered):
        if call.request and call.request.messages and not call.aside:
            if previous and (added := _added_messages(call.request.messages, previous)):
                inputs[position] = without_media(added)
            previous = call.request.messages
    return inputs


def _added_messages(messages: list[Message], previous: list[Message]) -> list[Message]:
    """Return the messages since the model's last turn. Of a prompt that only grew, return the new end."""
    if messages == previous:
        return []
    added = list(takewhile(lambda message: message["role"] != "assistant", reversed(messages)))[::-1]
    if len(added) < len(messages):
        return added
    return [
        _without_start(message, previous[-1].get("content")) for message in added if message not in previous
    ]


def _without_start(message: Message, start: object) -> Message:
    content = message.get("content")
    if start and isinstance(start, str) and isinstance(content, str) and content.startswith(start):
        return message | {"content": _REPEATED + content.removeprefix(start)}
    return message
