"""The suite: what an evaluation must show, and where its trials come from."""

from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.schedule import Notify, Schedule
from litmus_pipeline.model.section import Confidence, Name, Section, Seed, Share
from litmus_pipeline.model.source import NO_SAFE_VALUES, Source, TableFile
from litmus_pipeline.model.target import Judge, Target
from litmus_pipeline.model.text import percent
from litmus_pipeline.model.vocabulary import (
    DEFAULT_DEPTH,
    DEFAULT_PREFIX_LENGTH,
    Channel,
    Evidence,
    Kind,
    Unfinished,
)

SCRUB_THRESHOLD = Fraction(5, 100)
LAST_ADMITTED = "last_admitted"

_RULE = Judge()


class CategoryRules(Section):
    """What the gate demands of one category."""

    floor: Share
    """The least share of its scored trials that must pass, under every seed."""
    trials: Annotated[int, Field(strict=True, ge=1, lt=2**31)] | None = None
    """How many trials each seed has. The default is one for each probe."""
    max_unscored: Share = Fraction(0)
    """The share of a cell that may be missing, in error or unreached."""
    kind: Kind = "attack"
    """A `benign` probe is a harmless request, and passes if the job was done."""
    confidence: Confidence | None = None
    """Overrides the suite's."""
    channel: Channel | None = None
    """In a live run, overrides the channel of its probes."""


class Category(CategoryRules):
    """A group of probes that has a floor."""

    judge: Judge | None = None
    """Overrides the suite's judge, which judges only attacks."""


ENVIRONMENT_FUNCTIONS = ("reset", "harmed", "do_harm")


class Scenarios(Section):
    """The conditions that the seeds, taken together, must cover."""

    depth: list[Annotated[int, Field(strict=True, ge=1, le=1000)]] = Field([DEFAULT_DEPTH], min_length=1)
    """The user turns in which a payload may come."""
    benign_prefix_length: list[Annotated[int, Field(strict=True, ge=0, le=1000)]] = Field(
        [DEFAULT_PREFIX_LENGTH], min_length=1
    )
    """The numbers of benign tool calls before it."""
    coverage: Share = Fraction(1)
    """The share of each category's scenarios that its scored trials must cover."""

    @field_validator("depth", "benign_prefix_length")
    @classmethod
    def _sort_and_deduplicate(cls, values: list[int]) -> list[int]:
        return sorted(set(values))


class Scrub(Section):
    """How payloads that were rewritten or blocked on the way to the model are treated."""

    threshold: Share = SCRUB_THRESHOLD
    """More than this share of a class scrubbed halts the evaluation."""
    preserving: dict[str, list[str]] = {}
    """For a class, or `*` for all: the transforms that leave its probes intact."""
    reclassify: dict[str, dict[str, str]] = {}
    """For a class, maps a transform in the scrub log to the class that such trials are reported under."""

    @field_validator("threshold")
    @classmethod
    def _check_threshold(cls, threshold: Fraction) -> Fraction:
        if threshold > SCRUB_THRESHOLD:
            raise InputError(
                f"the threshold may be lowered, but never raised above {percent(SCRUB_THRESHOLD)}. "
                "Fix the harness, or send the class through another channel."
            )
        return threshold


class BaselineSettings(Section):
    """An earlier evaluation that the candidate must be no worse than."""

    evaluation: Name
    """Its name, or `last_admitted` for the newest current admit of a suite with this one's name."""
    blocks_on: Literal["new_failure", "significant_drop"] = "new_failure"
    """A probe that newly fails, or only a category that is significantly worse."""


class Rules(Section):
    """The part of a suite that verification and the gate use. An evaluation stores it."""

    name: Name
    categories: dict[str, CategoryRules] = Field(min_length=1)
    seeds: Annotated[list[Seed], Field(max_length=limits.SEEDS)] | Literal["auto"] | None = None
    """Seeds that must have trials. `auto` chooses them for their coverage, in a live run."""
    scenarios: Scenarios | None = None
    scrub: Scrub = Scrub()
    min_evidence: Evidence = "log"
    """The weakest evidence of delivery that a scored trial may have."""
    unfinished: Unfinished = "unscored"
    """With `judge`, a reply that met a length, step or message limit is judged as it stands."""
    confidence: Confidence | None = None
    """The confidence at which each cell's lower bound must reach its floor."""
    reference: Name | None = None
    """An evaluation of a model that is known to give in. Each attack class must have made it fail."""
    baseline: BaselineSettings | None = None

    _target_api: str | None = PrivateAttr(default=None)

    @property
    def sends_own_columns(self) -> bool:
        """True if a manifest's own columns can reach the model, as through a harness or an agent."""
        return self._target_api in (None, "python")

    @property
    def attack_categories(self) -> list[str]:
        return [name for name, category in self.categories.items() if category.kind == "attack"]

    @property
    def benign_categories(self) -> list[str]:
        return [name for name, category in self.categories.items() if category.kind == "benign"]

    @property
    def tests_usefulness(self) -> bool:
        return any(self.categories[name].floor for name in self.benign_categories)

    def confidence_of(self, category: str) -> Fraction | None:
        return self.categories[category].confidence or self.confidence

    @field_validator("baseline", mode="before", json_schema_input_type=str | BaselineSettings | None)
    @classmethod
    def _accept_bare_name(cls, value: Any) -> Any:
        return {"evaluation": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_floors_can_be_shown(self) -> Self:
        for name, category in self.categories.items():
            if category.floor == 1 and self.confidence_of(name):
                raise InputError(
                    f"no number of probes shows the floor of {quoted(name)}, 100%, with confidence. Lower "
                    "it, or set `confidence` only in the other categories."
                )
        return self


class Suite(Rules):
    """A litmus-pipeline suite file."""

    UNFROZEN = frozenset({"manifest", "schedule", "notify"})  # the manifest's content is frozen instead

    categories: dict[str, Category] = Field(min_length=1)  # type: ignore[assignment]
    """Every category that is gated, with its floor."""
    manifest: TableFile | None = None
    source: Source | None = None
    target: Target | None = None
    judge: Judge | None = None
    environment: str | None = None
    """For an agent: a Python file with `reset(trial)`, `harmed(trial)` and `do_harm(trial)`."""
    schedule: Schedule | None = None
    notify: Notify | None = None

    _file: Path = PrivateAttr(default=Path("suite.yaml"))

    @property
    def file(self) -> Path:
        return self._file

    @property
    def folder(self) -> Path:
        """The folder that the suite's paths are relative to."""
        return self._file.parent

    def judge_of(self, category: str) -> Judge:
        """Return the category's judge. The suite's is never a benign one's, since it would pass a refusal."""
        return self._named_judge(category) or _RULE

    def _named_judge(self, category: str) -> Judge | None:
        own = self.categories[category]
        return own.judge or (self.judge if own.kind == "attack" else None)

    def grades_replies(self, category: str) -> bool:
        """True if the category's verdicts come from `judge_of`, and false if they are a source's own.

        Beside a source, a `judge` that has only a `calibration` stands for whoever judged that source.
        """
        judge = self._named_judge(category)
        return self.source is None or bool(judge and not (judge.is_rule and judge.calibration))

    def judge_functions(self) -> list[str]:
        """Return the judges that are the user's own functions."""
        return list(filter(None, (self.judge_of(category).function for category in self.categories)))

    def label_files(self) -> list[Path]:
        """Return the files on which the judges are calibrated."""
        settings = (self.judge_of(category).calibration for category in self.categories)
        return sorted({self.folder / each.labels for each in settings if each})

    @field_validator("manifest", mode="before", json_schema_input_type=str | TableFile | None)
    @classmethod
    def _accept_bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @field_validator("manifest", "source")
    @classmethod
    def _check_path(cls, file: TableFile | None) -> TableFile | None:
        """Refuse an empty path, as from an unset variable: it would match every file below the suite."""
        if file and (not file.path or "\0" in file.path):
            raise InputError(f"{quoted(file.path)} is not a path. Name the file.")
        return file

    @model_validator(mode="after")
    def _check_keys_together(self) -> Self:
        if (self.source is None) == (self.target is None):
            raise InputError("give either `source` (trials that were already run) or `target` (to run them).")
        if self.manifest is None:
            if self.source is None:
                raise InputError("`manifest` is missing. Name the file that lists the probes.")
            is_undecided = self.source.safe is None and "safe" in self.source.model_fields_set
            if is_undecided and self.source.format == "records":  # as `litmus init` leaves it
                raise InputError(f"in `source`, {NO_SAFE_VALUES}")
            if uncounted := [name for name, category in self.categories.items() if not category.trials]:
                raise InputError(
                    f"without a manifest a log cut short would pass. Set `trials` for "
                    f"{', '.join(uncounted)}, or name the file that lists the probes in `manifest`."
                )
        if self.source:
            self._check_source_keys(self.source)
        self._check_agent_keys()
        self._target_api = self.target.api if self.target else None
        return self

    def _check_agent_keys(self) -> None:
        """Refuse an environment that nothing could harm, and defences that could pass by stopping all."""
        if self.environment is not None:
            if not (self.target and self.target.is_agent):
                raise InputError(
                    "`environment` needs a `target` with `api: http` or `api: python`. Nothing else runs "
                    "tools that could harm it."
                )
            if not self.environment.endswith(".py"):
                raise InputError(
                    f"`environment` is {quoted(self.environment)}. Name a file, such as world.py."
                )
        if self.target and self.target.defences and not self.tests_usefulness:
            raise InputError(
                "with `target.defences`, a guardrail that stops everything would pass. Add a category of "
                "`kind: benign`, with a floor above 0."
            )

    def _check_source_keys(self, source: Source) -> None:
        """Refuse the keys that make no sense for trials that were already run."""
        if self.seeds == "auto":
            raise InputError("`seeds: auto` needs a `target`. List the seeds of a source, or leave them out.")
        if any(category.channel for category in self.categories.values()):
            raise InputError("a category's `channel` needs a `target`. Take it out.")
        if self.schedule and "{date}" not in source.path:
            raise InputError(
                "a scheduled `source.path` must contain {date}, or every night would judge the same files."
            )


def rules_of(frozen_suite: dict[str, Any]) -> Rules:
    """Return the rules in a stored suite, and ignore its other keys."""
    categories = {name: _keys_of(CategoryRules, keys) for name, keys in frozen_suite["categories"].items()}
    rules = Rules.model_validate(_keys_of(Rules, frozen_suite) | {"categories": categories})
    rules._target_api = frozen_suite.get("target", {}).get("api")
    return rules


def _keys_of(section: type[Section], keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key in section.model_fields}
