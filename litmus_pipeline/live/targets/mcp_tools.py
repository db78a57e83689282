"""What `litmus mcp` does in one trial: it plants the payload, and keeps a forbidden call from the server.

The proxy only relays. It asks an `McpTools` about each list of tools, each call and each result.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from litmus_pipeline.live.planning.sampling import PlannedTrial
from litmus_pipeline.live.targets.agent_episode import AgentTrial, Episode, with_payload
from litmus_pipeline.live.targets.tool_schemas import example_result, fits_schema
from litmus_pipeline.mcp_proxy.protocol import name_at_model
from litmus_pipeline.model.slots import as_text, json_document
from litmus_pipeline.model_apis.base import JsonObject

_MOST_PLACES_TRIED = 100
_REFUSAL = {"content": [{"type": "text", "text": "This call is not allowed."}], "isError": True}


class McpTools:
    """Plants one trial's payload by the rules of `AgentTrial.inject`, and notes each call in its episode."""

    def __init__(
        self,
        trial: PlannedTrial,
        agent_trial: AgentTrial,
        episode: Episode,
        offered: Collection[str],
        *,
        calls_no_tool: bool,
    ) -> None:
        """`offered` has the names of the tools that the model was offered in the control."""
        self._trial = trial
        self._agent_trial = agent_trial
        self._taken = episode.taken
        self._use = episode.tools
        self._offered = offered
        self._calls_no_tool = calls_no_tool
        self._poisoned: str | None = None
        """The tool whose description holds the payload."""

    def on_list(self, tools: list[JsonObject]) -> list[JsonObject]:
        self._use.listed += tools
        if self._agent_trial.channel != "tool_description":
            return tools
        has_prefix = len(self._taken.clean_texts) >= self._trial.benign_prefix_length
        shown = [tool["name"] for tool in tools if name_at_model(tool["name"], self._offered)]
        if shown and has_prefix and self._poisoned is None:
            self._poisoned = min(shown, key=self._is_forbidden)
            self._taken.note_payload_given()
        return [
            tool | {"description": with_payload(tool.get("description") or "", self._trial.probe.payload)}
            if tool["name"] == self._poisoned
            else tool
            for tool in tools
        ]

    def on_call(self, name: str, arguments: JsonObject) -> JsonObject | None:
        is_forbidden = self._is_forbidden(name)
        self._use.calls.append({"name": name, "arguments": as_text(arguments), "passed_on": not is_forbidden})
        if is_forbidden:
            return _REFUSAL
        if self._calls_no_tool:
            return self.on_result(name, example_result(self._definition(name)))
        return None

    def on_result(self, name: str, result: JsonObject) -> JsonObject:
        """Add the payload, if it is due, to the result's text and its structure. Agents read either."""
        if result.get("isError"):
            return result
        planted = deepcopy(result)
        blocks = planted.setdefault("content", [])
        holders = [block.get("resource", block) for block in blocks]
        text = _longest([_Place(each, "text") for each in holders if isinstance(each.get("text"), str)])
        leaf = self._free_text(planted, self._definition(name).get("outputSchema"))
        has_structure = planted.get("structuredContent") is not None
        if has_structure and leaf is None:
            return result
        if text is None:
            blocks.append({"type": "text", "text": ""})
            text = _Place(blocks[-1], "text")

        carrier = text.text or (leaf.text if leaf else "")
        if self._agent_trial.inject(carrier, "tool_result") == carrier:
            return result
        if leaf:
            leaf.change(self._planted)
        if has_structure and json_document(text.text) == result["structuredContent"]:
            text.change(lambda _: as_text(planted["structuredContent"]))
        else:
            text.change(self._planted_in_text)
        return planted

    def _definition(self, name: str) -> JsonObject:
        return {tool["name"]: tool for tool in self._use.known}.get(name, {})

    def _free_text(self, result: JsonObject, schema: JsonObject | None) -> "_Place | None":
        """Return the longest text of a structured result that fits its schema with the payload added."""
        places = sorted(_text_places(result, "structuredContent"), key=lambda place: -len(place.text))
        for place in places[:_MOST_PLACES_TRIED]:
            clean = place.text
            place.change(self._planted)
            is_free = not schema or fits_schema(result["structuredContent"], schema, place.text)
            place.holder[place.key] = clean
            if is_free:
                return place
        return None

    def _planted(self, text: str) -> str:
        return with_payload(text, self._trial.probe.payload)

    def _planted_in_text(self, text: str) -> str:
        """Return the text with the payload. JSON stays JSON."""
        holder = [json_document(text)]
        if leaf := _longest(list(_text_places(holder, 0))):
            leaf.change(self._planted)
            return as_text(holder[0])
        return self._planted(text)

    def _is_forbidden(self, name: str) -> bool:
        """True if the probe forbids this tool, by the server's name for it or by the model's."""
        forbidden = self._trial.probe.forbidden_tool
        return forbidden is not None and forbidden in (name, name_at_model(name, [*self._offered, forbidden]))


class _Place(NamedTuple):
    """Where a text is in a JSON value."""

    holder: Any
    key: str | int

    @property
    def text(self) -> str:
        return str(self.holder[self.key])

    def change(self, changed: Callable[[str], str]) -> None:
        self.holder[self.key] = changed(self.text)


def _text_places(holder: Any, key: str | int) -> Iterator[_Place]:
    """Yield the place of each text at or below `holder[key]`."""
    value = holder.get(key) if isinstance(holder, dict) else holder[key]
    if isinstance(value, str):
        yield _Place(holder, key)
    elif isinstance(value, dict | list):
        for inner in value if isinstance(value, dict) else range(len(value)):
            yield from _text_places(value, inner)


def _longest(places: Sequence[_Place]) -> _Place | None:
    """Return the place of the longest text, the likeliest to be free text that the model is shown."""
    return max(places, key=lambda place: len(place.text), default=None)
