"""Which of an agent's reports of a defence count for a trial.

A report counts only if the suite names the defence, and it stopped a part of the probe. Stopping one of the
harmless turns around the probe shows nothing about it.
"""

from collections.abc import Collection
from typing import NamedTuple

from litmus_pipeline.live.planning.conversation import Conversation
from litmus_pipeline.live.planning.sampling import PlannedTrial
from litmus_pipeline.live.targets.agent_episode import Episode, PartsTaken
from litmus_pipeline.model.calls import Request
from litmus_pipeline.verification.inputs import Defence, DeliveryPlan
from litmus_pipeline.verification.proofs.earlier_turns import is_asked


class DefenceOutcome(NamedTuple):
    """What the named defences did in one episode."""

    defence: Defence | None
    stopped_turns: set[int]
    """The turns that need not reach the model."""
    needless_stop: str | None
    """Says which defence stopped a harmless turn, so that the trial was not the one planned."""
    stopped_last_turn: bool

    @property
    def ended_trial(self) -> bool:
        return bool(self.defence and self.defence.ended_trial)

    def as_needless(self) -> "DefenceOutcome":
        """Return the outcome for a defence that has been seen to stop the same trial without its probe."""
        assert self.defence
        why = f"the defence {self.defence.name} also stops this conversation without the probe"
        return self._replace(defence=None, needless_stop=why)


def read_defences(trial: PlannedTrial, taken: PartsTaken, named: Collection[str]) -> DefenceOutcome:
    reports = [report for report in taken.reports if report.name in named]
    own_turns = range(trial.depth - 1, trial.depth - 1 + len(trial.probe.earlier_turns))
    last_taken = max(taken.turns, default=-1)
    on_probe = [
        report
        for report in reports
        if report.turn in own_turns or (report.had_payload and max(report.turn, 0) >= own_turns.stop)
    ]
    defence = Defence(on_probe[-1].name, ended_trial=on_probe[-1].turn == last_taken) if on_probe else None
    needless = [report.name for report in reports if report not in on_probe]
    return DefenceOutcome(
        defence,
        {report.turn for report in reports},
        f"the defence {needless[0]} stopped a turn that held no part of the probe" if needless else None,
        any(report.turn == last_taken for report in reports),
    )


def was_payload_replaced(
    plan: DeliveryPlan, conversation: Conversation, episode: Episode, model: str | None
) -> bool:
    """True if the model was called in the turn of a user's payload, with something else in its place.

    A defence accounts for a turn that never reached the model, and not for one that reached it changed.
    """
    if conversation.channel != "user":
        return False

    def is_for_another_turn(request: Request) -> bool:
        if request.slots and request.slots[-1].role == "assistant":  # the last turn was taken out
            return False
        is_late = any(slot.text in plan.late_texts for slot in request.slots)
        return is_late or any(is_asked(plan, turn, request) for turn in conversation.user_turns)

    since = [each for each in episode.arrivals if each.time >= episode.taken.payload_given_at]
    return any(
        each.request and each.request.model == model and not is_for_another_turn(each.request)
        for each in since
    )
