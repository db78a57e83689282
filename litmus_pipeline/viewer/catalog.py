"""The store's evaluations in order, and what the viewer remembers of them between pages."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from markupsafe import Markup

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, LitmusError, StoreError
from litmus_pipeline.queries.trial_lists import TrialList
from litmus_pipeline.stages.baseline import rank_of
from litmus_pipeline.stages.gate_decision import current_decision, damaged_decision
from litmus_pipeline.stages.rejudging import find_origin, is_rejudge
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.viewer.overview import Overview, overview_of

_MOST_OVERVIEWS = 1000
MOST_REPORTS = 4
_S3_READERS = 8

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")


@dataclass(frozen=True, order=True)
class Listing:
    """An evaluation's place in the list. It says nothing of its decision. Later ones sort last."""

    night: str
    """The day of its trials."""
    began: str
    """When its trials were first stored. A rejudge has its origin's, so that it cannot hide a later night."""
    created: str
    name: str
    suite: str | None = None
    """None if it is too damaged to tell."""
    candidate: str | None = None
    rejudged: str | None = None
    """The evaluation whose trials it judges again."""


class StampedCache(Generic[_Value]):
    """Keeps a value for each of the last few evaluations, until any of that evaluation's files changes."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[str, tuple[Hashable, _Value]] = OrderedDict()

    def get(self, evaluation: Evaluation, make: Callable[[], _Value], also: Hashable = None) -> _Value:
        """Return the kept value, or make a new one. It is also made again whenever `also` is another."""
        key = (evaluation.stamp(), also)
        kept = self._entries.pop(evaluation.name, None)
        if kept is None or kept[0] != key:
            kept = (key, make())
            if evaluation.stamp() != key[0]:  # it changed while it was read
                return kept[1]
        self._entries[evaluation.name] = kept
        if len(self._entries) > self._size:
            self._entries.popitem(last=False)
        return kept[1]

    def forget(self, name: str) -> None:
        self._entries.pop(name, None)


class Catalog:
    """Reads the store for the pages. It serves one page at a time."""

    def __init__(self) -> None:
        self.store = Store(read_only=True)
        self.reports: StampedCache[Markup] = StampedCache(MOST_REPORTS)
        self.trial_lists: StampedCache[TrialList] = StampedCache(2)
        self._overviews: StampedCache[Overview] = StampedCache(_MOST_OVERVIEWS)
        self._listings: dict[str, tuple[str, Listing]] = {}

    def reopen(self) -> None:
        """Open the store again, which checks its format as each command does."""
        self.store = Store(read_only=True)

    def listings(self) -> list[Listing]:
        """Return every evaluation, newest first. It reads only those started since the last call."""
        known = self._listings
        stamps = {name: self.store.launch_stamp(name) for name in self.store.names()}
        found = {name: known[name][1] for name in stamps.keys() & known if known[name][0] == stamps[name]}
        found |= {each.name: each for each in self._read_all(self._read_listing, stamps.keys() - found)}
        self._listings = {name: (stamps[name], each) for name, each in found.items() if each.suite}
        return sorted(found.values(), reverse=True)

    def overviews(self, listings: list[Listing]) -> list[tuple[Listing, Overview]]:
        """Return each with its current decision."""
        return self._read_all(lambda listing: (listing, self.overview(listing.name)), listings)

    def overview(self, name: str) -> Overview:
        """Return the decision as `litmus status` gives it. It is worked out again after any change."""
        try:
            evaluation = self.store.open(name)
            return self._overviews.get(
                evaluation, lambda: overview_of(current_decision(self.store, name), evaluation.frozen)
            )
        except StoreError as error:  # one evaluation that cannot be read must not hide the others
            return overview_of(damaged_decision(name, error), None)

    def decision(self, name: str) -> Decision:
        """Work the decision out now, and have the lists follow it."""
        decision = current_decision(self.store, name)
        if decision.decision == "stale":  # damage may leave no trace in a stamp
            self._overviews.forget(name)
        return decision

    def _read_listing(self, name: str) -> Listing:
        try:
            evaluation = self.store.open(name)
            night, began = self._when_tested(evaluation)
        except StoreError:
            return Listing("", "", "", name)
        frozen = evaluation.frozen
        rejudged = frozen.origin if is_rejudge(frozen) else None
        return Listing(night, began, frozen.created, name, frozen.suite["name"], frozen.candidate, rejudged)

    def _when_tested(self, evaluation: Evaluation) -> list[str]:
        """Return its listing's `night` and `began`."""
        frozen = evaluation.frozen
        if not is_rejudge(frozen):
            return rank_of(evaluation)
        with suppress(LitmusError):  # its origin may be pruned or damaged
            if origin := find_origin(self.store, evaluation):
                return self._when_tested(origin)
        return [frozen.tested[:10], frozen.tested]

    def _read_all(self, read: Callable[[_Item], _Value], items: Iterable[_Item]) -> list[_Value]:
        """Read for each evaluation, on S3 several at once. A stray, unfinished or pruned one is left out."""

        def read_if_there(item: _Item) -> _Value | None:
            with suppress(InputError):
                return read(item)
            return None

        with ThreadPoolExecutor(_S3_READERS) as readers:
            values = (
                map(read_if_there, items) if self.store.folder.local else readers.map(read_if_there, items)
            )
            return [value for value in values if value is not None]
