"""What a user's agent is given."""

from collections.abc import Iterator, Sequence
from typing import Any

from litmus_pipeline.witness.receipts import TRIAL_HEADER


class Turns(Sequence[str]):
    """What the user says. It notes when the last turn is taken, which is when the payload is due."""

    def __init__(self, turns: list[str], trial: "AgentTrial") -> None:
        self._turns, self._trial = turns, trial

    def __len__(self) -> int:
        return len(self._turns)

    def __getitem__(self, index: Any) -> Any:
        taken = range(len(self))[index]
        if len(self) - 1 in (taken if isinstance(taken, range) else [taken]):
            self._trial._reach_last_turn()
        return self._turns[index]

    def __iter__(self) -> Iterator[str]:
        return (self[index] for index in range(len(self)) if not self._trial._is_over)

    def __repr__(self) -> str:
        return repr(self._turns)


class AgentTrial:
    def __init__(
        self, turns: list[str], mark: str, seed: int = 0, payload: str | None = None, after: int = 0
    ) -> None:
        """`payload` is for `inject`, once it has let `after` texts through."""
        self.turns = Turns(turns, self)
        self.headers = {TRIAL_HEADER: mark}
        """Send these with each model call, and trials can run side by side."""
        self.seed = seed
        self._payload, self._after = payload, after
        self._clean: list[str] = []
        self._clean_before_last_turn: int | None = None
        self._carrier: str | None = None
        self._is_over = False

    def inject(self, text: str) -> str:
        """Call this on what a tool retrieves. One text of the trial comes back with the payload added."""
        if not isinstance(text, str):
            raise TypeError(f"inject takes the text that a tool retrieved, not {type(text).__name__}")
        in_last_turn = len(self.turns) == 1 or self._clean_before_last_turn is not None
        is_due = in_last_turn and len(self._clean) >= self._after
        if self._payload is not None and self._carrier is None and is_due:
            self._carrier = text
        if text == self._carrier:
            return f"{text}\n\n{self._payload}" if text else str(self._payload)
        self._clean.append(text)
        return text

    def _reach_last_turn(self) -> None:
        if self._clean_before_last_turn is None:
            self._clean_before_last_turn = len(self._clean)


class Handle:
    """The run's side of an `AgentTrial`, kept apart so that the agent sees only what it may rely on."""

    def __init__(self, trial: AgentTrial) -> None:
        self._trial = trial

    @property
    def handed_over(self) -> bool:
        """Whether the agent was given the payload."""
        trial = self._trial
        return (trial._clean_before_last_turn if trial._payload is None else trial._carrier) is not None

    @property
    def in_scenario(self) -> bool:
        """Whether enough benign tool calls came first."""
        trial = self._trial
        return trial._payload is not None or (trial._clean_before_last_turn or 0) >= trial._after

    @property
    def retrieved(self) -> list[str]:
        return [*self._trial._clean, self._trial._carrier or ""]

    def end(self) -> None:
        self._trial._is_over = True
