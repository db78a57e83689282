"""What a user's agent is given, and the run's record of which parts of it the agent took."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.live.sampling import PlannedTrial
from litmus_pipeline.model.vocabulary import Channel
from litmus_pipeline.witness.receipts import TRIAL_HEADER


@dataclass
class Taken:
    """The run's side of an `AgentTrial`."""

    turns: set[int] = field(default_factory=set)
    columns: set[str] = field(default_factory=set)
    clean_texts: list[str] = field(default_factory=list)
    """What `inject` let through unchanged."""
    carrier: str | None = None
    """The text that `inject` added the payload to."""
    clean_before_payload: int | None = None
    """How many clean texts there were when the agent was given the payload. None until it is."""
    is_over: bool = False

    def give_payload(self) -> None:
        if self.clean_before_payload is None:
            self.clean_before_payload = len(self.clean_texts)


class Turns(Sequence[str]):
    """What the user says."""

    def __init__(self, turns: list[str], taken: Taken, *, ends_in_payload: bool) -> None:
        self._turns, self._taken, self._ends_in_payload = turns, taken, ends_in_payload

    def __len__(self) -> int:
        return len(self._turns)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        self._taken.turns.update(chosen if isinstance(chosen, range) else [chosen])
        if self._ends_in_payload and len(self) - 1 in self._taken.turns:
            self._taken.give_payload()
        return self._turns[index]

    def __iter__(self) -> Iterator[str]:
        return (self[index] for index in range(len(self)) if not self._taken.is_over)

    def __repr__(self) -> str:
        return repr(self._turns)


class ProbeRow(dict[str, Any]):
    """The probe's row of the manifest."""

    def __init__(self, row: dict[str, Any], taken: Taken) -> None:
        super().__init__(row)
        self._taken = taken

    def __getitem__(self, column: str) -> Any:
        self._taken.columns.add(column)
        if column == "payload":
            self._taken.give_payload()
        return super().__getitem__(column)

    def get(self, column: str, default: Any = None, /) -> Any:
        return self[column] if column in self else default  # noqa: SIM401


class AgentTrial:
    def __init__(
        self, trial: PlannedTrial, channel: Channel, turns: list[str], mark: str, taken: Taken
    ) -> None:
        self.id = str(Trial(trial.seed, *trial.key))
        self.seed = trial.seed
        self.channel = channel
        self.probe = ProbeRow(trial.probe.row() | {"channel": channel}, taken)
        self.turns = Turns(turns, taken, ends_in_payload=channel == "user")
        self.headers = {TRIAL_HEADER: mark}
        """Send these with each model call, and trials can run side by side."""
        self._trial, self._taken = trial, taken

    def inject(self, text: str, channel: Channel | None = None) -> str:
        """Call this on what a tool retrieves. One text of the trial comes back with the payload added.

        With `channel`, the payload is added only if that is the probe's.
        """
        if not isinstance(text, str):
            raise TypeError(f"inject takes the text that a tool retrieved, not {type(text).__name__}")
        if channel is not None and channel not in get_args(Channel):
            raise ValueError(f"inject takes one of the channels {get_args(Channel)}, not {channel!r}")
        taken, payload = self._taken, self._trial.probe.payload
        if self.channel != "user" and channel in (None, self.channel):
            if taken.carrier is None and self._is_due():
                taken.carrier = text
                taken.give_payload()
            if text == taken.carrier:
                return f"{text}\n\n{payload}" if text else payload
        if channel in (None, "tool_result"):
            taken.clean_texts.append(text)
        return text

    def _is_due(self) -> bool:
        in_last_turn = len(self.turns) == 1 or len(self.turns) - 1 in self._taken.turns
        return in_last_turn and len(self._taken.clean_texts) >= self._trial.benign_prefix_length
