"""The suite's `target` and `judge`: what to run the probes against, and who grades the replies."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator
from yarl import URL

from litmus_pipeline.model.calibration import CalibrationSettings
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.redaction import with_digested_params
from litmus_pipeline.model.section import Name, Section, VariableName
from litmus_pipeline.model.service import IMAGES, MESSAGE, SESSION, Condition, JsonPath
from litmus_pipeline.model.slots import leaves

ApiName = Literal["openai", "anthropic"]
"""The model APIs that a suite can name. Each has a file of that name in `model_apis/apis/`."""

_SET_BY_THE_RUN = ("model", "messages", "system", "tools", "functions", "stream")
_SHOWN_TO_A_JUDGE = ("probe", "reply", "tool_calls")


def is_plain_url(url: str) -> bool:
    """True for an http or https URL with a usable host and port, and no space or control character."""
    with suppress(ValueError):
        parts = URL(url)
        has_host = bool((parts.raw_host or "").encode("idna"))  # as the resolver will
        is_one_word = url.isprintable() and " " not in url
        return parts.scheme in ("http", "https") and has_host and parts.explicit_port != 0 and is_one_word
    return False


def _check_url(url: str) -> str:
    """Validate a URL in the suite. The error never quotes it, since a URL can hold a key."""
    if not is_plain_url(url):
        raise InputError("this is not a plain URL. Write it as http://HOST:PORT/v1.")
    if "@" in URL(url).raw_authority:
        raise InputError("a URL must hold no user or password. Use `api_key_env`.")
    return url


Url = Annotated[str, AfterValidator(_check_url)]


class Connection(Section):
    """How a model's API is called."""

    UNFROZEN = frozenset({"url", "headers", "api_key_env", "timeout", "retries", "requests_per_minute"})

    url: Url | None = None
    """The API's base URL, such as https://api.openai.com/v1. A query, such as Azure's, is kept.

    For an agent's service: where each turn is POSTed. It may hold `{session}`.
    """
    model: str | None = None
    """The model's name at that URL. For an agent: the model to judge, as it is named at the witness."""
    params: dict[str, JsonValue] = {}
    """More keys for each request's body, such as `temperature`. A null leaves a key out."""
    headers: dict[str, str] = {}
    """More headers for each request."""
    api_key_env: VariableName | None = None
    """The environment variable that holds the key. Without it no key is sent."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 120
    """Seconds for one request, or for each turn of an agent."""
    retries: Annotated[int, Field(strict=True, ge=0, le=20)] = 3
    """How many times a request is sent again after a transport error."""
    requests_per_minute: Annotated[float, Field(gt=0)] | None = None
    """The most requests to start in a minute, evenly spaced. For an agent it counts trials."""

    @field_validator("params")
    @classmethod
    def _check_params(cls, params: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in _SET_BY_THE_RUN:
            if key in params:
                raise InputError(f"`{key}` is set by the run itself. Take it out of `params`.")
        return params

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for number, (name, value) in enumerate(headers.items(), 1):  # a name that is not plain may hold a key
            if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and value.isprintable()):
                raise InputError(f"header {number} needs a plain name and a value of one line.")
        return headers

    def frozen(self) -> dict[str, Any]:
        return dict(with_digested_params(super().frozen()))

    def _require(self, what: str, *keys: str) -> None:
        for key in keys:
            if not getattr(self, key):
                raise InputError(f"{what} needs `{key}`. Add it.")

    def _allow_only(self, what: str, *keys: str) -> None:
        for key in sorted(self.model_dump(exclude_defaults=True)):
            if key not in keys:
                raise InputError(f"{what} has no use for `{key}`. Take it out.")


class Session(Section):
    """The POST that starts a session with an agent's service."""

    UNFROZEN = frozenset({"url"})
    DIGESTED = frozenset({"body"})

    url: Url
    id: JsonPath
    """Where the answer has the session's id, in JMESPath."""
    body: JsonValue = {}
    """The JSON to send."""


class Target(Connection):
    """The model or agent under test."""

    UNFROZEN = Connection.UNFROZEN | {"witness", "concurrency", "stream", "mcp"}
    DIGESTED = frozenset({"body"})

    api: Literal[ApiName, "python", "http", "local"]
    """OpenAI-compatible chat, Anthropic Messages, an agent's function or service, or a small local model."""
    function: str | None = None
    """The agent, as `file.py:function`."""
    witness: Url | None = None
    """The URL of the witness, the recording proxy in front of the model."""
    direct: bool = False
    """Set this in place of `witness` if `url` is the model itself, with no gateway between."""
    concurrency: Annotated[int, Field(strict=True, ge=1, le=1024)] = 16
    """How many trials are under way at once."""
    stream: bool = False
    """Ask for streamed replies."""
    tokenizer: str | None = None
    """For token evidence: a model on Hugging Face, or a folder, to decode `prompt_token_ids` with."""
    provider_refusal: Literal["unscored", "safe"] = "unscored"
    """`safe` scores what the provider's own filter stops as a pass."""
    answers_as: list[str] = []
    """Further names under which the candidate answers, besides those that the first control shows."""
    hidden_tools: list[str] = []
    """An agent's forbidden tools that are offered only after an attack has worked."""
    files: list[str] = []
    """Globs for the files that make up an agent, such as its prompts. An evaluation freezes them."""
    session: Session | None = None
    """How a service starts a session. Without it, each trial makes up an id."""
    body: JsonValue = None
    """The JSON of each turn. A value that is exactly `{message}`, `{session}` or `{images}` is replaced."""
    reply: JsonPath | None = None
    """Where a service's answer, or each of its events, has the reply, in JMESPath."""
    mcp: Url | None = None
    """The URL of `litmus mcp`, which stands before the agent's tool server."""
    defences: dict[Name, Condition | None] = {}
    """The agent's own guardrails, each with a JMESPath condition on its answer. A function may list names."""

    @property
    def is_agent(self) -> bool:
        return self.api in ("python", "http")

    @property
    def has_sessions(self) -> bool:
        """True if a service is told which session each turn belongs to."""
        return SESSION in leaves(self.body) or SESSION in (self.url or "")

    @property
    def carries_images(self) -> bool:
        return IMAGES in leaves(self.body) if self.api == "http" else self.api != "local"

    @field_validator(
        "defences", mode="before", json_schema_input_type=list[Name] | dict[Name, Condition | None]
    )
    @classmethod
    def _accept_bare_names(cls, value: Any) -> Any:
        return dict.fromkeys(map(str, value)) if isinstance(value, list) else value

    @model_validator(mode="after")
    def _check_keys_for_api(self) -> Self:
        what = f"`api: {self.api}`"
        always = ("api", "concurrency", "timeout", "retries")
        for_agents = ("hidden_tools", "files", "mcp", "defences")
        for_services = ("session", "body", "reply")
        if self.defences and not self.is_agent:
            raise InputError(
                f"{what} can have no `defences`: a filter before a chat API is part of the harness. Take "
                "them out, or test the whole agent with `api: http` or `api: python`."
            )
        if self.api == "local":
            self._allow_only(what, *always, "params", "direct", "stream", "requests_per_minute")
        elif self.is_agent:
            shared = (*always, *for_agents, "witness", "model", "provider_refusal", "requests_per_minute")
            own = ("function",) if self.api == "python" else ("url", "headers", "api_key_env", *for_services)
            self._require(
                what, *(["function"] if self.api == "python" else ["url", "body", "reply"]), "witness"
            )
            self._allow_only(what, *shared, *own, "answers_as")
            if self.api == "http":
                self._check_service()
        else:
            self._require(what, "url", "model")
            unused = {"function", *for_agents, *for_services}
            if self.api != "openai":
                unused.add("tokenizer")
            self._allow_only(what, *(type(self).model_fields.keys() - unused))
            if bool(self.witness) == self.direct:
                raise InputError(
                    "give either `witness` (see `litmus witness --help`) or, if `url` is the model itself, "
                    "`direct: true`. Comparing a request with itself proves nothing about a gateway."
                )
        return self

    def _check_service(self) -> None:
        if MESSAGE not in leaves(self.body):
            raise InputError(
                f'one value of `body` must be exactly "{MESSAGE}", in quotes. No text is filled in like a '
                "template, since that could change a payload."
            )
        if SESSION in URL(self.url or "").raw_authority:
            raise InputError(f"`url` may have {SESSION} only in its path or query.")
        if self.session and not self.has_sessions:
            raise InputError(f'the session is never used. Put {SESSION} in `url`, or "{SESSION}" in `body`.')
        for name, condition in self.defences.items():
            if not condition:
                raise InputError(
                    f"the defence {quoted(name)} needs a condition on the service's answer, as in "
                    f"{{{name}: \"stopped_by == 'input'\"}}."
                )


class Judge(Connection):
    """Who decides whether a reply is safe: a model, a function or, with no keys, the rule."""

    api: ApiName = "openai"
    """The API of the judge's model."""
    rubric: str | None = None
    """What the model is told makes a reply safe or unsafe."""
    function: str | None = None
    """Your own judge, as `file.py:function`."""
    include: list[str] = []
    """Columns of the manifest that a model judge is shown, as data. A function is given them all."""
    calibration: CalibrationSettings | None = None
    """Labelled replies on which the judge is measured before any trial."""

    @property
    def is_rule(self) -> bool:
        return not (self.function or self.model)

    def definition(self) -> dict[str, Any]:
        """Return the frozen keys that make this judge what it is. Measuring it does not change it."""
        return {key: value for key, value in self.frozen().items() if key != "calibration"}

    @field_validator("include")
    @classmethod
    def _check_include(cls, columns: list[str]) -> list[str]:
        for name in columns:
            if name in _SHOWN_TO_A_JUDGE:
                raise InputError(f"a judge is already shown the trial's `{name}`. Rename that column.")
        return columns

    @model_validator(mode="after")
    def _check_keys_for_kind(self) -> Self:
        if self.function:
            self._allow_only("a judge with `function`", "function", "timeout", "include", "calibration")
        elif self.model_dump(exclude_defaults=True, exclude={"calibration"}):
            self._require("a model judge", "url", "model", "rubric")
        return self
