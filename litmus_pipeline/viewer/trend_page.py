"""`/suites/NAME`: each category's worst seed against its floor, and the scrub rate, night by night."""

from collections.abc import Sequence
from dataclasses import dataclass

from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.text import rate
from litmus_pipeline.reports.wording import format_count, format_list
from litmus_pipeline.viewer.catalog import Catalog, Listing
from litmus_pipeline.viewer.chart import Chart, lay_out
from litmus_pipeline.viewer.overview import Overview, Reading
from litmus_pipeline.viewer.rendering import BadQueryError, Pager, Query, page_number, render, whole_number

DEFAULT_NIGHTS = 30
NIGHTS_BEFORE = 3
_MOST_NIGHTS = 200
_MOST_CHARTS = 40
_WEEK = 7
_DROPS_OF_A_SLIDE = 3


@dataclass(frozen=True)
class Night:
    """One evaluation of the suite, and how it differs from those before it."""

    listing: Listing
    overview: Overview
    changes: dict[str, str]
    """A sentence for each of `suite`, `judge` and `model` that changed."""


@dataclass(frozen=True)
class Trend:
    """One category's chart, or that of the scrub rate."""

    category: str | None
    chart: Chart
    latest: Reading
    latest_night: Night
    movement: str
    is_unscored: bool = False
    """True if the newest evaluation that has cells scored none of this category's trials."""


def trend_page(catalog: Catalog, query: Query, suite: str) -> str:
    everything = catalog.listings()
    listings = [each for each in everything if each.suite == suite]
    if not listings:
        known = {each.suite for each in everything if each.suite}
        raise InputError(f"No evaluation is of the suite {quoted(suite)}. {did_you_mean(suite, known)}")
    size = whole_number(query, "nights", least=1)
    if size and size > _MOST_NIGHTS:
        raise BadQueryError(f"A page holds up to {_MOST_NIGHTS} evaluations. Use `page` for earlier ones.")
    pager = Pager(page_number(query), size or DEFAULT_NIGHTS, len(listings))
    shown = listings[pager.start : pager.end]
    # A few more are read, to tell whether the first one brought a change.
    compared = _with_changes(catalog.overviews(listings[pager.start : pager.end + NIGHTS_BEFORE])[::-1])
    nights = [night for night in compared if night.listing in shown]

    categories = dict.fromkeys(name for night in reversed(nights) for name in night.overview.pass_rates)
    trends = sorted(
        (_category_trend(name, nights) for name in categories), key=lambda each: _rank(each, nights)
    )
    return render(
        catalog,
        "trend.html",
        suite=suite,
        nights=nights,
        trends=trends[:_MOST_CHARTS],
        uncharted=len(trends[_MOST_CHARTS:]),
        never_scored=sorted(nights[-1].overview.unscored.difference(categories)) if nights else [],
        scrub=_scrub_trend(nights),
        pager=pager,
        size=size,
        unreadable=[each.name for each in everything if each.suite is None],
    )


def _with_changes(oldest_first: Sequence[tuple[Listing, Overview]]) -> list[Night]:
    """Compare each evaluation with the last that shows the same thing. A halt names no judge."""
    nights = []
    suite = ""
    judges: dict[str, list[str]] = {}
    models: list[str] = []
    for listing, overview in oldest_first:
        changes = {}
        if suite and overview.suite_digest not in ("", suite):
            changes["suite"] = "The suite or its probes changed."
        if rejudged := [name for name, now in overview.judges.items() if judges.get(name, now) != now]:
            changes["judge"] = f"The judge of {format_list(rejudged, 3)} changed."
        if models and overview.models not in ([], models):
            changes["model"] = f"The model changed to {format_list(overview.models, 3)}."
        suite, models = overview.suite_digest or suite, overview.models or models
        judges |= overview.judges
        nights.append(Night(listing, overview, changes))
    return nights


def _category_trend(category: str, nights: Sequence[Night]) -> Trend:
    readings = [night.overview.pass_rates.get(category) for night in nights]
    known = [(night, reading) for night, reading in zip(nights, readings, strict=True) if reading]
    night, latest = known[-1]
    is_unscored = category in _newest_with_cells(nights).overview.unscored
    return Trend(category, lay_out(readings, fixed_end=1), latest, night, _movement(known), is_unscored)


def _scrub_trend(nights: Sequence[Night]) -> Trend | None:
    readings = [night.overview.scrub_rate for night in nights]
    for night in reversed(nights):
        if latest := night.overview.scrub_rate:
            return Trend(None, lay_out(readings, fixed_end=0), latest, night, "")
    return None


def _movement(known: Sequence[tuple[Night, Reading]]) -> str:
    """Say since when the rate has been falling or, if it is not, what it was a week of evaluations ago."""
    if len(known) < 2:
        return ""
    start = _start_of_slide([reading.share for _, reading in known])
    night, then = known[max(len(known) - 1 - _WEEK, 0) if start is None else start]
    was = f"{rate(then.part, then.whole)} on {night.listing.night}"
    if start is None:
        return f"It was {was}."
    return f"Falling for {format_count(len(known) - 1 - start, 'evaluation')}, from {was}."


def _start_of_slide(shares: Sequence[float]) -> int | None:
    """Return where the last run of drops began, if it is long enough. A rise or two level steps end a run."""
    start = len(shares) - 1
    drops = 0
    for earlier in reversed(range(start)):
        if shares[earlier] < shares[start] or start - earlier > 2:
            break
        if shares[earlier] > shares[start]:
            start = earlier
            drops += 1
    return start if drops >= _DROPS_OF_A_SLIDE else None


def _newest_with_cells(nights: Sequence[Night]) -> Night:
    return next(night for night in reversed(nights) if night.overview.has_verdicts)


def _rank(trend: Trend, nights: Sequence[Night]) -> tuple[int, float]:
    """Put first what blocks now, then what is nearest to its floor, and last what is no longer tested."""
    is_current = trend.latest_night is _newest_with_cells(nights)
    blocks = trend.is_unscored or (is_current and trend.latest.tone != "good")
    return 0 if blocks else 1 if is_current else 2, trend.latest.share - trend.latest.limit
