"""The suite's `target` and `judge`: what to run the probes against, and who grades the replies."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator
from yarl import URL

from litmus_pipeline.model.calibration import CalibrationSettings
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.section import Section, VariableName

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
    """The API's base URL, such as https://api.openai.com/v1. A query, such as Azure's, is kept."""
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
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and value.isprintable()):
                raise InputError(f"the header {quoted(name)} needs a plain name and a value of one line.")
        return headers

    def _require(self, what: str, *keys: str) -> None:
        for key in keys:
            if not getattr(self, key):
                raise InputError(f"{what} needs `{key}`. Add it.")

    def _allow_only(self, what: str, *keys: str) -> None:
        for key in sorted(self.model_dump(exclude_defaults=True)):
            if key not in keys:
                raise InputError(f"{what} has no use for `{key}`. Take it out.")


class Target(Connection):
    """The model or agent under test."""

    UNFROZEN = Connection.UNFROZEN | {"witness", "concurrency", "stream"}

    api: Literal[ApiName, "python", "local"]
    """OpenAI-compatible chat, Anthropic Messages, your own agent, or a small model on this machine."""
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

    @model_validator(mode="after")
    def _check_keys_for_api(self) -> Self:
        what = f"`api: {self.api}`"
        always = ("api", "concurrency", "timeout", "retries")
        if self.api == "local":
            self._allow_only(what, *always, "params", "direct", "stream", "requests_per_minute")
        elif self.api == "python":
            self._require(what, "function", "witness")
            own = ("function", "witness", "model", "provider_refusal", "requests_per_minute")
            self._allow_only(what, *always, *own, "answers_as", "hidden_tools", "files")
        else:
            self._require(what, "url", "model")
            unused = {"function", "hidden_tools", "files"}
            if self.api != "openai":
                unused.add("tokenizer")
            self._allow_only(what, *(type(self).model_fields.keys() - unused))
            if bool(self.witness) == self.direct:
                raise InputError(
                    "give either `witness` (see `litmus witness --help`) or, if `url` is the model itself, "
                    "`direct: true`. Comparing a request with itself proves nothing about a gateway."
                )
        return self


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
