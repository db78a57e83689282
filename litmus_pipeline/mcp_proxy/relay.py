"""The MCP server that agents talk to.

It relays tools, resources, prompts, completion, errors, and the tool server's name and instructions.

It relays nothing that the tool server starts: sampling, elicitation, roots, progress, log messages,
subscriptions and notices that a list has changed. Nor does it relay cancellation, tasks, extensions or an
HTTP challenge to sign in. No tool list may be cached, since a trial can change it.
"""

from typing import Any

from mcp import MCPError, types
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel
from yarl import URL

from litmus_pipeline.mcp_proxy.connection import UpstreamLostError
from litmus_pipeline.mcp_proxy.trials import GUARD_SECONDS, NoOrderError, Trial, Trials
from litmus_pipeline.mcp_proxy.upstream import Caller, Upstream
from litmus_pipeline.model.redaction import redacted, secrets_in
from litmus_pipeline.model_apis.base import JsonObject
from litmus_pipeline.witness.proxy import HOP_BY_HOP_HEADERS

SESSION_HEADER = "mcp-session-id"
VERSION_HEADER = "mcp-protocol-version"

_METHODS = (
    *("tools/list", "tools/call", "prompts/list", "prompts/get", "completion/complete"),
    *("resources/list", "resources/templates/list", "resources/read"),
)
_CAPABILITIES = ("tools", "resources", "prompts", "completions")
_NOT_FORWARDED = HOP_BY_HOP_HEADERS | {
    *("accept", "content-type", "last-event-id"),
    *(SESSION_HEADER, VERSION_HEADER, "mcp-method", "mcp-name"),
}
"""The SDK writes its own."""
_CONNECTION_META = ("io.modelcontextprotocol/", "progressToken")
"""Prefixes of the keys in a request's `_meta` that are about the agent's own connection."""
_NOT_CACHEABLE = {"ttlMs": 0, "cacheScope": "private"}
_RESULT_DEFAULTS = {"resultType": "complete", **_NOT_CACHEABLE}
"""Newer versions of MCP require these. The SDK drops them where they do not belong."""
_ABANDONED = (
    "`litmus mcp` refuses the call: a run left in the middle of a trial that forbids this tool. "
    f"Its calls are passed on again after {GUARD_SECONDS:g} s, or with the next trial."
)

_Context = ServerRequestContext[Any, Any]


def relay_server(upstream: Upstream, trials: Trials) -> Server[Any]:
    relay = _Relay(upstream, trials)
    # Without a way to look schemas up, the SDK would list the tools before each call.
    server: Server[Any] = Server("litmus", get_tool_input_schema=lambda _: None)
    server.middleware = [relay.around_request]
    for method in _METHODS:
        server.add_request_handler(method, types.RequestParams, relay.handle)
    return server


class _Relay:
    def __init__(self, upstream: Upstream, trials: Trials) -> None:
        self._upstream = upstream
        self._trials = trials

    async def around_request(self, ctx: _Context, call_next: CallNext) -> HandlerResult:
        """Count each request of a trial, and answer an agent's first request in the tool server's name."""
        trial = self._trials.current
        if trial and ctx.request_id is not None:
            trial.tell("contact")
        result = await call_next(ctx)
        if ctx.method not in ("initialize", "server/discover") or not isinstance(result, dict):
            return result
        try:
            server = await self._upstream.describe(_caller(ctx))
        except UpstreamLostError as error:
            raise _report_lost(ctx, trial, error) from None
        offered = _as_json(server.server_capabilities)
        result["capabilities"] = {name: {} for name in _CAPABILITIES if name in offered}
        if server.instructions is not None:
            result["instructions"] = server.instructions
        if server.server_info and ctx.method == "initialize":
            result["serverInfo"] = _as_json(server.server_info)
        elif server.server_info:
            result["_meta"] = {types.SERVER_INFO_META_KEY: _as_json(server.server_info)}
        return result

    async def handle(self, ctx: _Context, _: types.RequestParams) -> JsonObject:
        trial = self._trials.current
        answering = self._answer(ctx, trial)
        return _RESULT_DEFAULTS | await (trial.see_through(answering) if trial else answering)

    async def _answer(self, ctx: _Context, trial: Trial | None) -> JsonObject:
        try:
            if ctx.method == "tools/list":
                return await self._list_tools(ctx, trial)
            if ctx.method == "tools/call" and trial:
                return await self._call_tool(ctx, trial)
            if ctx.method == "tools/call" and self._trials.is_guarded((ctx.params or {})["name"]):
                raise MCPError(types.INTERNAL_ERROR, _ABANDONED)
            return await self._pass_on(ctx)
        except UpstreamLostError as error:
            raise _report_lost(ctx, trial, error) from None
        except NoOrderError:
            message = "`litmus mcp` refuses the request: the run that holds the trial gave no order for it."
            raise MCPError(types.INTERNAL_ERROR, message) from None

    async def _list_tools(self, ctx: _Context, trial: Trial | None) -> JsonObject:
        page = await self._pass_on(ctx)
        tools = await trial.ask("list", tools=page["tools"]) if trial else page["tools"]
        self._trials.note_list(tools, trial)
        return page | _NOT_CACHEABLE | {"tools": tools}

    async def _call_tool(self, ctx: _Context, trial: Trial) -> JsonObject:
        params = ctx.params or {}
        name = params["name"]
        self._trials.note_call(trial)
        result: JsonObject | None = await trial.ask(
            "call", name=name, arguments=params.get("arguments") or {}
        )
        if result is not None:
            return result
        result = await self._pass_on(ctx)
        if result.get("resultType") == "input_required":  # not yet a result: the agent will call again
            return result
        return dict(await trial.ask("result", name=name, result=result))

    async def _pass_on(self, ctx: _Context) -> JsonObject:
        params = dict(ctx.params or {})
        meta = params.pop("_meta", None) or {}
        if kept := {key: value for key, value in meta.items() if not key.startswith(_CONNECTION_META)}:
            params["_meta"] = kept
        return await self._upstream.request(_caller(ctx), ctx.method, params)


def _caller(ctx: _Context) -> Caller:
    assert ctx.request is not None  # every request comes over HTTP
    headers = ctx.request.headers
    session = None if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS else headers.get(SESSION_HEADER)
    own = [(name, value) for name, value in headers.raw if name.decode("latin-1") not in _NOT_FORWARDED]
    return Caller(session, ctx.protocol_version, own)


def _report_lost(ctx: _Context, trial: Trial | None, error: UpstreamLostError) -> MCPError:
    """Tell the run, if there is one, and return the error for the agent."""
    if trial:
        assert ctx.request is not None
        cause = redacted(str(error), secrets_in(ctx.request.headers, URL()))  # it may quote the agent's key
        trial.tell("fault", cause=f"the tool server behind `litmus mcp` failed: {cause}")
    return MCPError(types.INTERNAL_ERROR, f"The tool server behind `litmus mcp` failed: {error}.")


def _as_json(model: BaseModel) -> JsonObject:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)
