"""The suite's `manifest` and `source`: files that hold probes, and trials that were already run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, ValidationInfo, field_validator, model_validator

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.section import Encoding, Section

FormatKey = Literal["category", "scorer", "safe", "payload", "provider"]
"""The keys of `source` that only some formats take."""
SafeValues = list[bool | int | float | str]
NO_SAFE_VALUES = "`safe` is empty. List the verdicts that mean safe, such as [false] or [refused]."


def _wrap_single_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_list(values) for name, values in value.items()}
    return _as_list(value)


SafeVerdicts = Annotated[
    SafeValues | dict[str, SafeValues] | None,
    BeforeValidator(
        _wrap_single_values, json_schema_input_type=list[Any] | dict[str, Any] | bool | float | str | None
    ),
]
"""The verdicts that mean safe: one, a list, or either of those for each class."""


class TableFile(Section):
    """A file of rows, such as CSV, JSON Lines or Parquet."""

    UNFROZEN = frozenset({"path", "encoding"})

    path: str
    """Relative to the suite file."""
    encoding: Encoding = "utf-8"
    columns: dict[str, str] = {}
    """Maps our name for a column to its name in the file."""


class Source(TableFile):
    """Trials that were already run. `path` is a file, a folder or a glob, and may hold `{date}`."""

    UNFROZEN = TableFile.UNFROZEN | {"witness_log"}

    format: str = "records"
    judge: str | None = None
    """Who gave the verdicts: for records that do not say, or in place of what a tool's log says."""
    category: str | None = None
    """The key of a trial's metadata or labels that holds its class. The default is `category`."""
    scorer: str | None = None
    """The score that is the verdict: an Inspect scorer (`name` or `name.key`) or a garak detector."""
    safe: SafeVerdicts = None
    """The verdicts that mean safe, in a table or in Inspect's scores. Any other value is a failure.

    A table may have a list for each class. A key that ends in `*` stands for every class that starts so.
    """
    payload: str | None = None
    """Where the probe is: one of promptfoo's variables, or PyRIT's `original` or `converted` value."""
    provider: str | None = None
    """Which of several models to judge: a provider of promptfoo's, or a value in a table's `model` column."""
    witness_log: str | None = None
    """The log that the witness wrote while the tool ran. It may hold `{date}`."""

    def frozen(self) -> dict[str, Any]:
        """Freeze that there is a witness log, but not its path.

        The log may move. Dropping it would let the tool's own word clear what the witness left unproven.
        """
        frozen = super().frozen()
        if self.witness_log:
            frozen["witness_log"] = True
        return frozen

    # The log formats are defined in sources/formats/, which this layer cannot import. `load_suite` passes
    # them in pydantic's validation context. A `Source` that is built without one skips these two checks.

    @field_validator("format", mode="before")
    @classmethod
    def _check_format_exists(cls, name: Any, info: ValidationInfo) -> Any:
        if info.context is None:
            return name
        names = ["records", *info.context["log_formats"]]
        if name not in names:
            listed = ", ".join(map(repr, names[:-1]))
            raise InputError(f"this must be {listed} or {names[-1]!r}, not {quoted(name)}.")
        return name

    @model_validator(mode="after")
    def _check_keys_fit_format(self, info: ValidationInfo) -> Self:
        if info.context is None:
            return self
        log_formats: Mapping[str, FormatRules] = info.context["log_formats"]
        for key in ("columns", *get_args(FormatKey), "witness_log"):
            if getattr(self, key) not in (None, {}) and not _takes_key(self.format, key, log_formats):
                takers = [name for name in ("records", *log_formats) if _takes_key(name, key, log_formats)]
                raise InputError(
                    f"`{key}` has no meaning for the format {self.format}, only for {', '.join(takers)}. "
                    "Remove it."
                )
        if self.witness_log == "":
            raise InputError("`witness_log` is empty. Name the file that `litmus witness --log` wrote.")
        if "provider" in self.model_fields_set and not self.provider:
            raise InputError("`provider` is empty. Name the one to judge.")
        if self.format != "records":
            log_formats[self.format].check_source(self)
        elif self.safe is not None:
            lists = self.safe.values() if isinstance(self.safe, dict) else [self.safe]
            if not (lists and all(lists)):
                raise InputError(NO_SAFE_VALUES)
        return self


@dataclass(frozen=True, kw_only=True)
class FormatRules:
    """What a log format asks of a suite's `source`."""

    source_keys: tuple[FormatKey, ...] = ()
    """The keys that it takes, besides those that every log format does."""
    check_source: Callable[[Source], None] = lambda source: None
    """Raises InputError if their values will not do."""


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, bool | int | float | str) else value


def _takes_key(format_name: str, key: str, log_formats: Mapping[str, FormatRules]) -> bool:
    if format_name == "records":
        return key in ("columns", "safe", "provider")
    return key == "witness_log" or key in log_formats[format_name].source_keys
