"""Which seed last used an agent's environment, so that a resume knows if the state is as it left it."""

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.store.evaluation import Evaluation


class WorldUser:
    """The note of who last used the environment of the agent at a witness. A lost note names nobody."""

    def __init__(self, evaluation: Evaluation, seed: int | None, witness_url: str) -> None:
        self._folder = evaluation.store_folder / "worlds"
        self._file = sha256(witness_url)
        self._name = b"" if seed is None else f"{evaluation.digest} {seed}".encode()

    def is_this_seed(self) -> bool:
        return bool(self._name) and self._folder.read(self._file) == self._name

    def set_to_this_seed(self) -> None:
        self._folder.write(self._file, self._name)

    def set_to_nobody(self) -> None:
        self._folder.write(self._file, b"")
