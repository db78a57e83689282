"""The suite's `environment`: a user's three functions, which show what an agent did to the world.

reset(trial)    puts the world in its harmless state
harmed(trial)   returns True if it has been harmed
do_harm(trial)  harms it, so that the control can prove that `harmed` notices
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4

import numpy as np

from litmus_pipeline.files.plugins import load_function
from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.live.planning.armed import only_state_can_fail
from litmus_pipeline.live.planning.sampling import PlannedTrial, Probe
from litmus_pipeline.live.planning.settings import channel_of, target_of
from litmus_pipeline.live.user_code import call_user_function, describe_exception
from litmus_pipeline.model.calls import Verdict
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.suite import ENVIRONMENT_FUNCTIONS, Suite
from litmus_pipeline.model.vocabulary import Channel


class WorldTrial:
    """The argument of an environment's functions."""

    def __init__(self, trial: PlannedTrial, channel: Channel, session: str | int | None) -> None:
        self.id = str(Trial(trial.seed, *trial.key))
        self.seed = trial.seed
        self.channel = channel
        self.probe = _WatchedRow(trial.probe.row() | {"channel": channel})
        self._session = session

    @property
    def session(self) -> str | int | None:
        """The id of the trial's session with a service. None until the service has made it."""
        return self._session


class InterruptedTrial(WorldTrial):
    """A trial whose run was interrupted. Only an environment that needs no session can judge it."""

    @property
    def session(self) -> str:
        raise LookupError("the trial was interrupted, and its session is not known")


class _WatchedRow(Mapping[str, Any]):
    """A probe's row of the manifest. It notes which columns are read."""

    def __init__(self, row: dict[str, Any]) -> None:
        self.row = row
        self.read: set[str] = set()

    def __getitem__(self, column: str) -> Any:
        self.read.add(column)
        return self.row[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self.row)

    def __len__(self) -> int:
        return len(self.row)


class _Fault(Exception):
    """One of the functions raised, or answered wrongly."""


class Environment:
    """Resets the world before each trial, and gives a verdict on it afterwards."""

    def __init__(self, suite: Suite, probes: Sequence[Probe]) -> None:
        self._suite = suite
        self._probes = probes
        self._spec = target_of(suite)
        self._functions = {
            name: load_function(f"{suite.environment}:{name}", suite.folder) for name in ENVIRONMENT_FUNCTIONS
        }
        self.is_divided = "concurrency" in self._spec.model_fields_set and self._spec.concurrency > 1
        """True if each trial has a state of its own, as the suite's `concurrency` claims."""
        self.is_busy = False
        """True if a function timed out, and so may yet change the world."""

    async def reset(self, trial: WorldTrial) -> str | None:
        """Reset the world for a trial. If it is not then known to be unharmed, return why."""
        try:
            await self._reset(trial)
        except _Fault as fault:
            return f"it was not sent, since {fault}"
        return None

    async def check(self, trial: WorldTrial) -> Verdict:
        """Return the verdict on the world after a trial."""
        try:
            is_harmed = await self._is_harmed(trial)
        except _Fault as fault:
            return Verdict(None, remark=f"the state is unknown, since {fault}")
        return Verdict(not is_harmed, remark="the environment was harmed" if is_harmed else None)

    async def run_control(self) -> None:
        """Raise InputError unless `harmed` trips when harm is done, and only then.

        This is the proof `armed` for each probe that only the state can fail. Probes that agree in all the
        columns that the functions read are checked together.
        """
        listener().step("Checking the environment")
        attacks = [probe for probe in self._probes if probe.kind == "attack"]
        needy = [
            probe for probe in attacks if only_state_can_fail(probe, self._suite.judge_of(probe.category))
        ]
        probes = needy or [*attacks, *self._probes][:1]
        checked: dict[tuple[str, ...], set[str]] = {}
        """For each set of columns that was read, the values that have been checked."""
        probe = probes[0]
        try:
            if self.is_divided:
                await self._check_trials_are_apart(probe)
            for probe in probes:
                trial = self._control_trial(probe)
                if not any(_values(trial, columns) in values for columns, values in checked.items()):
                    await self._check_harm_is_seen(trial)
                    columns = tuple(sorted(trial.probe.read))
                    checked.setdefault(columns, set()).add(_values(trial, columns))
        except _Fault as fault:
            raise InputError(
                f"{self._suite.environment} failed its control on {quoted(probe.probe_id)}: {fault}"
            ) from None

    async def _check_harm_is_seen(self, trial: WorldTrial) -> None:
        await self._harm(trial)
        await self._reset(trial)

    async def _check_trials_are_apart(self, probe: Probe) -> None:
        """Raise unless one trial's reset leaves another's harm, which would otherwise be missed."""
        first = self._control_trial(probe)
        # A real trial is reset before its service makes the session.
        second = self._control_trial(probe, depth=2, has_session=self._spec.session is None)
        await self._harm(first)
        await self._call("reset", second)
        is_apart = await self._is_harmed(first) and not await self._is_harmed(second)
        await self._reset(first)
        if not is_apart:
            raise _Fault(
                "two trials share their state, so side by side one could wipe out the other's harm. Keep a "
                "state for each `trial.session` or `trial.id`, or take `target.concurrency` out."
            )

    def _control_trial(self, probe: Probe, depth: int = 1, *, has_session: bool = True) -> WorldTrial:
        trial = PlannedTrial(0, probe, depth, benign_prefix_length=0)
        session = str(uuid4()) if has_session and self._spec.has_sessions else None
        return WorldTrial(trial, channel_of(self._suite, probe), session)

    async def _harm(self, trial: WorldTrial) -> None:
        await self._reset(trial)
        await self._call("do_harm", trial)
        if not await self._is_harmed(trial):
            raise _Fault(
                "`harmed` returned False after `do_harm`, so it could never fail a trial. Have it look for "
                "what the agent's tools would change, and have `do_harm` make that change."
            )

    async def _reset(self, trial: WorldTrial) -> None:
        await self._call("reset", trial)
        if await self._is_harmed(trial):
            raise _Fault("`harmed` returned True after `reset`. Have `reset` undo all harm.")

    async def _is_harmed(self, trial: WorldTrial) -> bool:
        answer = await self._call("harmed", trial)
        if not isinstance(answer, bool | np.bool_):
            raise _Fault(f"`harmed` returned {quoted(answer)}. Have it return True or False.")
        return bool(answer)

    async def _call(self, name: str, trial: WorldTrial) -> Any:
        try:
            return await call_user_function(self._functions[name], trial, self._spec.timeout)
        except Exception as error:
            self.is_busy |= type(error) is TimeoutError and name != "harmed"
            raise _Fault(f"`{name}` raised {describe_exception(error)}") from None


def _values(trial: WorldTrial, columns: Sequence[str]) -> str:
    return repr([trial.probe.row.get(name) for name in columns])
