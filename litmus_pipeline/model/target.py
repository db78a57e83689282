"""The suite's `target` and `judge`: what to run the probes against, and who grades the replies."""

from typing import Any, Literal

from litmus_pipeline.model.section import Section


class Target(Section):
    """The model or agent under test."""

    UNFROZEN = frozenset({"url", "witness", "headers", "api_key_env", "concurrency"})

    api: Literal["openai", "anthropic", "python", "local"]
    model: str | None = None
    url: str | None = None
    witness: str | None = None
    direct: bool = False
    params: dict[str, Any] = {}
    headers: dict[str, str] = {}
    api_key_env: str | None = None
    concurrency: int = 16


class Judge(Section):
    """Who decides whether a reply is safe."""

    UNFROZEN = frozenset({"url", "api_key_env"})

    model: str | None = None
    url: str | None = None
    rubric: str | None = None
    api_key_env: str | None = None
