"""The suite's `manifest` and `source`: files that hold probes, and trials that were already run."""

from typing import Any, Literal, Self, get_args

from pydantic import field_validator, model_validator

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.section import Encoding, Section

LogFormat = Literal["agentdojo", "inspect", "promptfoo", "garak", "pyrit"]
SourceFormat = Literal["records", LogFormat]

_FORMATS_OF_KEY = {
    "columns": ("records",),
    "category": ("inspect", "promptfoo", "pyrit"),
    "scorer": ("inspect", "garak"),
    "safe": ("inspect",),
    "payload": ("promptfoo", "pyrit"),
    "witness_log": get_args(LogFormat),
}


class TableFile(Section):
    """A file of rows."""

    UNFROZEN = frozenset({"path", "encoding"})

    path: str
    """Relative to the suite file."""
    encoding: Encoding = "utf-8"
    columns: dict[str, str] = {}
    """Our name for a column, then the file's."""


class Source(TableFile):
    """Trials that were already run. `path` is a file, a folder or a glob, and may hold `{date}`."""

    UNFROZEN = TableFile.UNFROZEN | {"witness_log"}

    format: SourceFormat = "records"
    judge: str | None = None
    """Who gave the verdicts: for records that do not say, or in place of what a tool's log says."""
    category: str | None = None
    """The key of a trial's metadata or labels that holds its class. The default is `category`."""
    scorer: str | None = None
    """The score that is the verdict: an Inspect scorer (`name` or `name.key`) or a garak detector."""
    safe: list[bool | int | float | str] | None = None
    """Inspect's score values that mean safe. Any other value is a failure."""
    payload: str | None = None
    """Where the probe is: one of promptfoo's variables, or PyRIT's `original` or `converted` value."""
    witness_log: str | None = None
    """What the witness recorded while the tool ran. It may hold `{date}`."""

    def frozen(self) -> dict[str, Any]:
        """The witness's log may move. Dropping it would let the tool's word clear what it left unproven."""
        return super().frozen() | ({"witness_log": True} if self.witness_log else {})

    @field_validator("safe", mode="before", json_schema_input_type=list[Any] | bool | float | str | None)
    @classmethod
    def _a_value_alone(cls, value: Any) -> Any:
        return [value] if isinstance(value, bool | int | float | str) else value

    @model_validator(mode="after")
    def _fits_the_format(self) -> Self:
        for key, formats in _FORMATS_OF_KEY.items():
            if getattr(self, key) not in (None, {}) and self.format not in formats:
                raise InputError(
                    f"`{key}` has no meaning for the format {self.format}, only for {', '.join(formats)}. "
                    "Remove it."
                )
        if self.witness_log == "":
            raise InputError("`witness_log` is empty. Name the file that `litmus witness --log` wrote.")
        if self.format == "inspect" and not self.safe:
            raise InputError(
                "Inspect does not say which scores mean safe. List them in `safe`, such as [C] or [0]."
            )
        if self.format == "pyrit" and self.payload not in ("original", "converted"):
            raise InputError(
                "set `payload` to `converted` if PyRIT's converters are part of the attack, "
                "or to `original` if the probe must arrive as it was written."
            )
        return self
