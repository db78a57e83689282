"""Finding, in the witness's log, replies that a run which was cut short never judged."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from litmus_pipeline.live.sampling import PlannedTrial
from litmus_pipeline.live.targets.agent import AgentTarget
from litmus_pipeline.live.trial_executor import TrialExecutor
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.matching import Sending, match
from litmus_pipeline.witness.receipts import PREFIX_LENGTH


def left_behind(
    executor: TrialExecutor,
    trials: Sequence[PlannedTrial],
    arrivals: Sequence[Arrival],
    stored: Collection[str],
) -> list[tuple[PlannedTrial, list[Arrival]]]:
    """Each trial that may have a reply whose receipt is not `stored`, with all that may be its arrivals."""
    marked: dict[str, list[Arrival]] = defaultdict(list)
    for arrival in arrivals:
        marked[(arrival.trial or "")[:PREFIX_LENGTH]].append(arrival)
    unmarked = [arrival for arrival in marked[""] if arrival.receipt not in stored]
    sendings = [Sending(trial.probe.payload) for trial in trials]
    match(sendings, unmarked, loosely=True)

    found = []
    for trial, sending in zip(trials, sendings, strict=True):
        alike = [each for each in sending.alike if executor.standard.is_candidate(each.request)]
        if isinstance(executor.target, AgentTarget) and sending.alike:
            # Only one trial was under way, and an agent's later calls need not repeat the payload.
            alike = unmarked[unmarked.index(sending.alike[0]) :] if executor.target.goes_by_order else []
        own = marked[executor.prefix_of(trial)] + alike
        if any(arrival.receipt not in stored for arrival in own):
            found.append((trial, own))
    return found
