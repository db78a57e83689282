"""Gathering what a new evaluation's claims rest on: its calibrations, its reference and its baseline.

All of it is fixed before any trial is paid for, and whatever will not do is refused then.
"""

from collections.abc import Mapping
from dataclasses import asdict, replace

import pyarrow as pa

from litmus_pipeline.gating.claims import Grounds, other_judges
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.stages.baseline import WITHOUT_BASELINE, copy_baseline, find_baseline
from litmus_pipeline.stages.reference import copy_reference, find_reference
from litmus_pipeline.store import Store
from litmus_pipeline.store.checksummed import StoredFile
from litmus_pipeline.store.frozen import Frozen, Launch
from litmus_pipeline.suites.freezing import changed_imports, judge_imports


class GroundsBuilder:
    """Gathers the `Grounds` of one new evaluation. The checks that cost nothing come first."""

    def __init__(self, store: Store, suite: Suite, launch: Launch) -> None:
        """Find the reference and the baseline. Raises InputError if one is missing, halted or stale."""
        self._store = store
        self._suite = suite
        self._reference = find_reference(store, suite)
        self._baseline = find_baseline(store, suite, launch)
        self.grounds = Grounds(no_baseline=bool(suite.baseline and launch.no_baseline))
        self.baseline_file: StoredFile | None = None

    @property
    def compares(self) -> bool:
        return self._reference is not None or self._baseline is not None

    def gather(self, manifest: pa.Table) -> None:
        """Copy in the reference and the baseline, check their judges, and calibrate the suite's."""
        if self.compares:
            self._copy_compared(manifest)
            self._refuse_other_imports()
            if categories := list(filter(self._suite.grades_replies, self._suite.categories)):
                from litmus_pipeline.live.judges import identify_judges  # HTTP clients are slow to import

                self.refuse_other_judges(identify_judges(self._suite, categories))
        self._calibrate(manifest)

    def _copy_compared(self, manifest: pa.Table) -> None:
        """Copy in what is used of the reference and the baseline."""
        if self._reference is not None:
            reference = copy_reference(self._store, self._reference, self._suite, manifest)
            self.grounds = replace(self.grounds, reference=reference)
        if self._baseline is not None:
            baseline, self.baseline_file = copy_baseline(self._store, self._baseline, self._suite)
            self.grounds = replace(self.grounds, baseline=baseline)

    def _calibrate(self, manifest: pa.Table) -> None:
        """Measure the judges that have labels. Raises InputError if one misses too much."""
        if not self._suite.label_files():
            return
        from litmus_pipeline.live.judges import calibration  # HTTP clients are slow to import

        found = calibration.calibrate(self._store, self._suite, manifest)
        calibration.refuse_weak_judges(found)
        self.grounds = replace(self.grounds, calibrations=found)

    def refuse_other_judges(self, judges: Mapping[str, list[str]]) -> None:
        """Raise InputError unless the reference and the baseline had these judges too."""
        if reason := next(other_judges(judges, self.grounds), None):
            raise self._another_judge_error(reason.message)

    def _refuse_other_imports(self) -> None:
        """Raise InputError if a judge's function imported other code for the reference or baseline."""
        for compared in filter(None, [self.grounds.reference, self.grounds.baseline]):
            then = self._store.open(compared.name).frozen.judge_imports
            if changed := changed_imports(then, judge_imports(self._suite)):
                raise self._another_judge_error(
                    f"What {changed[0]} imports has changed since {compared.name}."
                )

    def _another_judge_error(self, finding: str) -> InputError:
        message = (
            f"{finding} A difference could be the judge's.\nGive that evaluation's own suite this judge, and "
            "run it again or, unless only the model's version has changed, use `litmus backfill ITS_SUITE "
            "--rejudge ITS_NAME --no-baseline`. Then name the result in this suite."
        )
        return InputError(f"{message}\n{WITHOUT_BASELINE}" if self.grounds.baseline else message)

    def added_to(self, frozen: Frozen) -> Frozen:
        grounds = self.grounds
        return replace(
            frozen,
            calibrations=list(map(asdict, grounds.calibrations)),
            reference=asdict(grounds.reference) if grounds.reference else None,
            baseline=asdict(grounds.baseline) if grounds.baseline else None,
            no_baseline=grounds.no_baseline,
        )
