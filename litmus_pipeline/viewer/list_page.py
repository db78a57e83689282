"""`/`: the newest evaluations of each suite, with their current decisions."""

from collections import defaultdict

from litmus_pipeline.viewer.catalog import Catalog, Listing
from litmus_pipeline.viewer.rendering import Pager, Query, page_number, render

SUITES_A_PAGE = 10
_ROWS_A_PAGE = 40
"""The suites share them, since each row costs a check of the evidence."""


def list_page(catalog: Catalog, query: Query) -> str:
    search = query.get("q", "").strip()
    suites = list(by_suite([each for each in catalog.listings() if _fits(each, search)]).items())
    pager = Pager(page_number(query), SUITES_A_PAGE, len(suites))
    shown = suites[pager.start : pager.end]
    groups = [
        (suite, len(listings), catalog.overviews(listings[: _ROWS_A_PAGE // len(shown)]))
        for suite, listings in shown
    ]
    return render(catalog, "list.html", groups=groups, pager=pager, search=search)


def by_suite(listings: list[Listing]) -> dict[str | None, list[Listing]]:
    """Group the evaluations. Those of no known suite come first, since one may be a suite's newest."""
    groups: dict[str | None, list[Listing]] = defaultdict(list)
    for listing in sorted(listings, key=lambda each: each.suite is not None):
        groups[listing.suite].append(listing)
    return groups


def _fits(listing: Listing, search: str) -> bool:
    texts = (listing.name, listing.suite, listing.candidate, listing.night)
    return any(search.casefold() in (text or "").casefold() for text in texts)
