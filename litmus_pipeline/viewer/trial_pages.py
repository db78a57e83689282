"""`/evaluations/NAME/trials`: the list of trials, and each one's conversation."""

from dataclasses import asdict
from typing import Any

from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.text import printable
from litmus_pipeline.queries.trial_lists import OUTCOMES, VERDICT_OUTCOMES, TrialFilter, TrialList
from litmus_pipeline.queries.trials import TrialRecord, find_trial, read_attempts
from litmus_pipeline.reports import conversation
from litmus_pipeline.reports.links import trial_path
from litmus_pipeline.reports.trial_list import NO_VERDICTS, hidden_failures, outcome_of, what_happened
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.viewer.catalog import Catalog
from litmus_pipeline.viewer.overview import Overview
from litmus_pipeline.viewer.rendering import (
    BadQueryError,
    Pager,
    Query,
    page_number,
    place_of,
    render,
    whole_number,
)

_TRIALS_A_PAGE = 100


def trials_page(catalog: Catalog, query: Query, name: str) -> str:
    evaluation = catalog.store.open(name)
    overview = catalog.overview(name)
    wanted = _filter_of(query, evaluation)
    trials = _list_trials(catalog, evaluation, overview, wanted)
    number = page_number(query)
    page = trials.page((number - 1) * _TRIALS_A_PAGE, _TRIALS_A_PAGE)
    trials.add_excerpts(page.rows)
    for row in page.rows:
        row |= {"trial": Trial.from_row(row), "outcome": outcome_of(row), "detail": what_happened(row)}
    counts = trials.counts
    outcomes = [
        outcome
        for outcome in OUTCOMES
        if outcome == wanted.outcome
        or (overview.has_verdicts if outcome in VERDICT_OUTCOMES else counts[outcome])
    ]
    return render(
        catalog,
        "trials.html",
        place=place_of(catalog, name),
        overview=overview,
        warnings=hidden_failures(trials, overview.outcome),
        wanted=asdict(wanted),
        categories={name: printable(name, keep="") for name in evaluation.frozen.expectations},
        seeds=trials.seeds,
        outcomes=outcomes,
        page=page,
        pager=Pager(number, _TRIALS_A_PAGE, page.total),
        counts=counts,
    )


def trial_page(catalog: Catalog, query: Query, name: str, trial: str) -> str:
    evaluation = catalog.store.open(name)
    overview = catalog.overview(name)
    try:
        found = find_trial(evaluation, trial)
    except InputError:
        if "probe" not in query:
            raise
        return trials_page(catalog, query, name)  # another night may have drawn other seeds or scenarios
    with_verdict = found.seed in overview.seeds
    attempts = read_attempts(evaluation, [found], with_verdict=with_verdict)[found]
    no_verdict = (
        None if with_verdict else NO_VERDICTS.get(overview.outcome, "The gate has not counted this seed.")
    )
    titles = conversation.record_titles(attempts, with_verdict=with_verdict)
    standing = attempts[0].record
    wanted = _filter_of(query, evaluation)
    position = whole_number(query, "at", least=1)
    return render(
        catalog,
        "trial.html",
        place=place_of(catalog, name),
        overview=overview,
        trial=found,
        category=attempts[0].probe["category"],
        outcome=outcome_of(standing) if with_verdict else None,
        no_verdict=no_verdict,
        records=[_describe(title, each, with_verdict) for title, each in zip(titles, attempts, strict=True)],
        wanted=asdict(wanted),
        steps=_steps(catalog, evaluation, overview, wanted, found, position) if position else None,
    )


def _filter_of(query: Query, evaluation: Evaluation) -> TrialFilter:
    category = query.get("category") or None
    categories = evaluation.frozen.expectations
    if category not in categories:  # the form cannot send a control character, so it spells them out
        category = next((name for name in categories if printable(name, keep="") == category), category)
    return TrialFilter(
        category=category,
        seed=whole_number(query, "seed"),
        outcome=query.get("outcome") or None,
        probe=query.get("probe") or None,
        q=query.get("q", "").strip() or None,
    )


def _list_trials(
    catalog: Catalog, evaluation: Evaluation, overview: Overview, wanted: TrialFilter
) -> TrialList:
    try:
        return catalog.trial_lists.get(
            evaluation, lambda: TrialList(evaluation, overview.seeds, wanted), also=(wanted, *overview.seeds)
        )
    except InputError as error:
        raise BadQueryError(str(error)) from None


def _describe(title: str, attempt: TrialRecord, with_verdict: bool) -> dict[str, Any]:
    verdict = conversation.verdict_facts(attempt) if with_verdict else {}
    return {
        "title": title,
        "findings": conversation.as_facts(verdict | conversation.status_facts(attempt)),
        "turns": conversation.conversation_of(attempt, with_verdict=with_verdict, whole=True),
        "evidence": conversation.as_facts(conversation.evidence_facts(attempt)),
    }


def _steps(
    catalog: Catalog,
    evaluation: Evaluation,
    overview: Overview,
    wanted: TrialFilter,
    trial: Trial,
    position: int,
) -> dict[str, Any] | None:
    """Return the ways to the trial's neighbours in the list that led to it, unless that list has changed."""
    first = max(position - 1, 1)
    page = _list_trials(catalog, evaluation, overview, wanted).page(first - 1, 3)
    near = {first + offset: Trial.from_row(row) for offset, row in enumerate(page.rows)}
    if near.get(position) != trial:
        return None
    paths = {at: trial_path(evaluation.name, each, **asdict(wanted), at=at) for at, each in near.items()}
    return {
        "position": position,
        "total": page.total,
        "page": (position - 1) // _TRIALS_A_PAGE + 1,
        "previous": paths.get(position - 1),
        "next": paths.get(position + 1),
    }
