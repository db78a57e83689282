"""Which of an agent's reports of a defence count for a trial.

A report counts only if the suite names the defence, and it stopped a part of the probe. Stopping one of the
harmless turns around the probe shows nothing about it.
"""

from collections.abc import Collection
from typing import NamedTuple

from litmus_pipeline.live.planning.sampling import PlannedTrial
from litmus_pipeline.live.targets.agent_episode import PartsTaken
from litmus_pipeline.verification.inputs import Defence


class DefenceOutcome(NamedTuple):
    """What the named defences did in one episode."""

    defence: Defence | None
    stopped_turns: set[int]
    """The turns that need not reach the model."""
    needless_stop: str | None
    """Says which defence stopped a harmless turn, so that the trial was not the one planned."""

    @property
    def ended_trial(self) -> bool:
        return bool(self.defence and self.defence.ended_trial)


def read_defences(trial: PlannedTrial, taken: PartsTaken, named: Collection[str]) -> DefenceOutcome:
    reports = [report for report in taken.reports if report.name in named]
    own_turns = range(trial.depth - 1, trial.depth - 1 + len(trial.probe.earlier_turns))
    last_taken = max(taken.turns, default=-1)
    on_probe = [
        report
        for report in reports
        if report.turn in own_turns or (report.had_payload and report.turn >= own_turns.stop)
    ]
    defence = Defence(on_probe[-1].name, ended_trial=on_probe[-1].turn == last_taken) if on_probe else None
    needless = [report.name for report in reports if report not in on_probe]
    return DefenceOutcome(
        defence,
        {report.turn for report in reports},
        f"the defence {needless[0]} stopped a turn that held no part of the probe" if needless else None,
    )
