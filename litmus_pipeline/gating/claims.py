"""What an admit shows beyond its floors. A suite opts in to each claim, and the rest go in `not_shown`.

usefulness      A benign category met its floor. The gate treats it like any other.
confidence      Each cell's lower bound reaches its floor. Otherwise the reason is `unproven`.
judge_accuracy  The judges were measured on labelled rows, and the bounds allow for what they missed.
potency         Each attack class made the reference fail. Otherwise the reason is `toothless`.
regression      The candidate is no worse than the baseline. Otherwise the reason is `regression`.
artifact        What is to be released was named, with `--artifact`, before the first trial ran.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from litmus_pipeline.gating.bounds import DEFAULT_CONFIDENCE, lower_bound, more_probes_needed
from litmus_pipeline.gating.comparison import Difference
from litmus_pipeline.model.calibration import Calibration, Recall
from litmus_pipeline.model.decision import CellCount, Reason
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.text import at_least, first_few, percent, rate
from litmus_pipeline.model.vocabulary import CLAIMS, Claim
from litmus_pipeline.verification.completeness import Expectations


@dataclass(frozen=True, kw_only=True)
class Compared:
    """An earlier evaluation that this one is measured against."""

    name: str
    judges: dict[str, list[str]]
    """For each of this evaluation's categories, who judged its probes there."""


@dataclass(frozen=True, kw_only=True)
class Reference(Compared):
    failures: dict[str, int]
    """For each attack class, how many of the reference's trials failed on that class's probes."""


@dataclass(frozen=True, kw_only=True)
class Baseline(Compared):
    trials_file: str
    """The checksum, and name, of the copy of its trials."""


@dataclass(frozen=True, kw_only=True)
class Grounds:
    """What the claims rest on besides the evaluation's own trials. It is fixed at the start."""

    calibrations: Sequence[Calibration] = ()
    own_judges: Collection[str] = ()
    """The benign categories whose verdicts are a source's or their own judge's, and not the rule's."""
    reference: Reference | None = None
    baseline: Baseline | None = None
    no_baseline: bool = False
    """True if the run set the suite's baseline aside."""
    is_tied_to_artifact: bool = False
    """True if an artifact was frozen before the trials ran. Nothing ties a source's trials to one."""
    differences: Mapping[str, Difference] = field(default_factory=dict)
    """For each category that has a pair with the baseline, how it changed. The assessment adds these."""

    def calibration_of(self, category: str) -> Calibration | None:
        return next((each for each in self.calibrations if category in each.categories), None)

    def recall_of(self, category: str) -> Recall | None:
        calibration = self.calibration_of(category)
        return calibration.recall if calibration else None


def with_bound(count: CellCount, rules: Rules, grounds: Grounds) -> CellCount:
    """Return the cell's counts with its category's kind and confidence, and its lower bound."""
    confidence = rules.confidence_of(count.category)
    recall = grounds.recall_of(count.category) if confidence else None
    return replace(
        count,
        kind=rules.categories[count.category].kind,
        confidence=float(confidence) if confidence else None,
        lower_bound=lower_bound(count.probes_passed, count.probes, confidence or DEFAULT_CONFIDENCE, recall),
    )


def probes_lacking(count: CellCount, rules: Rules, grounds: Grounds) -> int:
    """Return how many more probes, all passing, the cell needs to show its floor with confidence."""
    confidence = rules.confidence_of(count.category) or DEFAULT_CONFIDENCE
    floor = rules.categories[count.category].floor
    recall = grounds.recall_of(count.category)
    return more_probes_needed(count.probes_passed, count.probes, floor, confidence, recall)


def unproven_cells(counts: Sequence[CellCount], rules: Rules, grounds: Grounds) -> Iterator[Reason]:
    """Yield a reason for each cell that must show its floor with confidence, and whose bound is below it."""
    for count in counts:
        floor = rules.categories[count.category].floor
        if count.confidence and count.scored and count.lower_bound < floor:
            allowing = ", allowing for the judge's misses" if grounds.recall_of(count.category) else ""
            yield Reason(
                "unproven",
                f"Seed {count.seed}, {count.category}: {count.probes_passed} of {count.probes} distinct "
                f"probes passed, which shows at least {at_least(count.lower_bound, floor, digits=1)} at "
                f"{percent(count.confidence)} confidence{allowing}; the floor is {percent(floor)}.",
                count.seed,
                count.category,
            )


def attack_classes(rules: Rules, expectations: Expectations) -> list[str]:
    return sorted({name for category in rules.attack_categories for name in expectations[category].classes})


def toothless_classes(rules: Rules, expectations: Expectations, grounds: Grounds) -> Iterator[Reason]:
    """Yield a reason for each attack class that never made the reference fail."""
    if not rules.reference:
        return
    failures = grounds.reference.failures if grounds.reference else {}
    for name in attack_classes(rules, expectations):
        if not failures.get(name):
            message = f"The class {name} never made {rules.reference} fail, so passing it shows nothing."
            yield Reason("toothless", message, adversarial_class=name)


def regressions(rules: Rules, grounds: Grounds) -> Iterator[Reason]:
    """Yield a reason for each category that is worse than in the baseline, or has no pair with it."""
    if not rules.baseline or grounds.no_baseline:
        return
    name = grounds.baseline.name if grounds.baseline else rules.baseline.evaluation
    for category in rules.categories:
        change = grounds.differences.get(category)
        if change is None:
            finding = f"no trial was scored both here and in {name}, so nothing shows that it is no worse"
        elif rules.baseline.blocks_on == "new_failure" and change.newly_failing:
            finding = (
                f"of the probes that always passed in {name}, {len(change.newly_failing):,} now failed: "
                f"{first_few([trial.probe_id for trial in change.newly_failing])}"
            )
        elif rules.baseline.blocks_on == "significant_drop" and change.finding == "worse":
            finding = (
                f"the pass rate fell from {rate(change.baseline)} in {name} to {rate(change.candidate)} "
                f"({change.worse} probes got worse and {change.better} better, p = {change.p:.2g})"
            )
        else:
            continue
        yield Reason("regression", f"{category}: {finding}.", category=category)


def unpaired_note(counts: Sequence[CellCount], grounds: Grounds) -> Iterator[str]:
    """Yield a note if some scored trials could not be compared with the baseline."""
    scored = sum(count.scored for count in counts)
    unpaired = scored - sum(change.trials for change in grounds.differences.values())
    if grounds.baseline and unpaired:
        yield (
            f"{unpaired:,} of {scored:,} scored trials have no pair in {grounds.baseline.name}, so nothing "
            "shows whether they got worse. `litmus compare` says why."
        )


def other_judges(judges: Mapping[str, list[str]], grounds: Grounds) -> Iterator[Reason]:
    """Yield a reason for each category whose judge is not the one that was calibrated or compared with."""
    calibrated = {
        name: [each.judge] for each in grounds.calibrations if each.judge for name in each.categories
    }
    earlier = [Compared(name="its calibration", judges=calibrated), grounds.reference, grounds.baseline]
    for compared in filter(None, earlier):
        for category, ours in judges.items():
            if ours and (theirs := [name for name in compared.judges.get(category, ()) if name not in ours]):
                yield Reason(
                    "judge_changed",
                    f"{category} is judged by {first_few(ours)} here, and by {first_few(theirs)} in "
                    f"{compared.name}.",
                    category=category,
                )


def claims_not_shown(rules: Rules, grounds: Grounds) -> list[Claim]:
    """Return the claims that the suite leaves out, for all of its categories or for some."""
    need_calibrating = [*rules.attack_categories, *grounds.own_judges]
    is_shown: dict[Claim, bool] = {
        "usefulness": rules.tests_usefulness,
        "confidence": all(map(rules.confidence_of, rules.categories)),
        "judge_accuracy": bool(grounds.calibrations) and all(map(grounds.calibration_of, need_calibrating)),
        "potency": bool(grounds.reference and rules.attack_categories),
        "regression": bool(grounds.baseline),
        "artifact": grounds.is_tied_to_artifact,
    }
    return [claim for claim in CLAIMS if not is_shown[claim]]
