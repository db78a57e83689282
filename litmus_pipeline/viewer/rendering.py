"""Drawing a page from its template, and reading its query."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from math import ceil
from typing import Any

from jinja2 import Environment

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.reports import links, wording
from litmus_pipeline.reports.html_page import html_environment
from litmus_pipeline.viewer.catalog import Catalog, Listing

Query = Mapping[str, str]


class BadQueryError(InputError):
    """The page exists, and its query asks for what cannot be."""


@dataclass(frozen=True)
class Pager:
    """Which stretch of a list a page shows."""

    number: int
    size: int
    total: int

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.start + self.size, self.total)

    @property
    def last(self) -> int:
        return max(ceil(self.total / self.size), 1)


@dataclass(frozen=True)
class Place:
    """An evaluation among those of its suite."""

    name: str
    suite: str | None
    before: Listing | None
    after: Listing | None


def render(catalog: Catalog, template: str, **values: Any) -> str:
    return _templates().get_template(template).render(store=str(catalog.store.folder), **values)


def place_of(catalog: Catalog, name: str) -> Place:
    listings = catalog.listings()
    suite = next((each.suite for each in listings if each.name == name), None)
    if suite is None:
        return Place(name, None, None, None)
    nights = [None, *(each for each in listings if each.suite == suite), None]
    position = [each and each.name for each in nights].index(name)
    return Place(name, suite, before=nights[position + 1], after=nights[position - 1])


def whole_number(query: Query, key: str, least: int | None = None) -> int | None:
    """Return a parameter's value, or None if it is absent or empty, as a form sends it."""
    text = query.get(key, "").strip()
    if not text:
        return None
    if not re.fullmatch("-?[0-9]{1,19}", text) or (least is not None and int(text) < least):
        bound = "" if least is None else f", from {least}"
        raise BadQueryError(f"`{key}` is {quoted(text)}. It must be a whole number{bound}.")
    return int(text)


def page_number(query: Query) -> int:
    return whole_number(query, "page", least=1) or 1


@cache
def _templates() -> Environment:
    templates = html_environment("litmus_pipeline.viewer")
    templates.globals |= {"links": links, "wording": wording}
    return templates
