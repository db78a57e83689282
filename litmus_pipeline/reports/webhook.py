"""Posting each decision to the suite's webhook, once. Nothing here can change a decision."""

import html
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener
from uuid import uuid4

from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, LitmusError, StoreError
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.text import printable
from litmus_pipeline.reports.claims import claims_line
from litmus_pipeline.reports.defences import defences_line
from litmus_pipeline.reports.harm import harm_line
from litmus_pipeline.reports.links import report_path, suite_path, viewer_url
from litmus_pipeline.reports.overviews import OldRun, old_runs_totals
from litmus_pipeline.reports.summary import worst_first
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.suites.outlines import read_outline

_TIMEOUT_SECONDS = 10
_REASONS_SHOWN = 5
_REASON_LENGTH = 300
_GIVEN_UP = b""
"""The content of a claim that the store would not delete."""

_is_held: ContextVar[bool] = ContextVar("is_held", default=False)


def announce(store: Store, decision: Decision) -> bool:
    """Post the decision, unless it is the last that was posted. Return False if that must be retried."""
    name = decision.evaluation or ""
    title = f"{decision.decision.upper()} {name}"
    if decision.provenance.candidate:
        title += f" (candidate {decision.provenance.candidate[:_REASON_LENGTH]})"
    shown = claims_line(decision) if decision else ""
    lines = [
        line for line in (title, harm_line(decision.cells), shown, defences_line(decision.cells)) if line
    ]
    lines += _first_few([reason.message for reason in worst_first(decision)])
    lines.append(viewer_url(report_path(name)))
    return _send_once(store, name, None, {name: _event_of(decision.to_dict())}, lines)


def announce_failure(store: Store, name: str, suite: Path | None = None) -> bool:
    """Post that an evaluation reached no decision. The error is left out, since it may quote a record."""
    lines = [f"NO DECISION {name}", "- It is not admitted. Its failed run in Dagster has the cause."]
    return _send_once(store, name, suite, {name: "failure"}, lines)


@contextmanager
def holding_announcements() -> Iterator[None]:
    """Leave the decisions inside the block for `announce_old_runs` to sum up.

    An evaluation whose admit was posted is not held, since a summary may omit it, or never be sent.
    """
    token = _is_held.set(True)
    try:
        yield
    finally:
        _is_held.reset(token)


def announce_old_runs(store: Store, suite: Suite, runs: Sequence[OldRun]) -> bool:
    """Post one summary of a backfill, unless the webhook has had each of its outcomes. False on failure."""
    events = {
        run.name: _event_of(run.result.to_dict()) if isinstance(run.result, Decision) else "backfill-error"
        for run in runs
        if run.result is not None
    }
    days = [run.launch.date for run in runs]
    lines = [f"BACKFILL {suite.name}, {days[0]} to {days[-1]}", old_runs_totals(runs)]
    refused = [run for run in reversed(runs) if run.outcome not in ("admit", "pruned")]
    lines += _first_few([f"{run.name}: {run.outcome}" for run in refused])
    lines.append(viewer_url(suite_path(suite.name)))
    return _send_once(store, f"the old runs of {suite.name}", suite.file, events, lines)


def is_owed_to_webhook(store: Store, evaluation: Evaluation) -> bool:
    """True if the suite has a webhook, and the decision that the gate last stored has not reached it."""
    stored = evaluation.document("decision")
    if stored is None or read_outline(Path(evaluation.launch().suite)).notify is None:
        return False
    return not _claims_of(store, evaluation.name).read(_event_of(stored))


def _event_of(decision: Mapping[str, Any]) -> str:
    """Return the name under which a decision, given as its JSON, is posted once."""
    return "-".join(filter(None, [decision["decision"], decision["provenance"]["inputs_sha256"]]))


def _claims_of(store: Store, name: str) -> Folder:
    return store.folder / "notified" / name


def _was_posted_as_admit(sent: Folder) -> bool:
    return any(map(sent.read, sent.names("admit.*")))


def _claim(sent: Folder, event: str) -> bool:
    """Claim the event, and return False if it was claimed already. Of several runs at once, one gets it."""
    claim = uuid4().hex.encode()
    sent.create(event, claim)
    if sent.read(event) == _GIVEN_UP:
        sent.write(event, claim)
    return sent.read(event) == claim


def _give_up(sent: Folder, *events: str) -> None:
    """Let the events be posted again, even in a store that denies deletes."""
    try:
        sent.remove(*events)
    except StoreError:
        for event in events:
            sent.write(event, _GIVEN_UP)


def _first_few(items: Sequence[str]) -> list[str]:
    lines = [f"- {item[:_REASON_LENGTH]}" for item in items[:_REASONS_SHOWN]]
    if len(items) > _REASONS_SHOWN:
        lines.append(f"- and {len(items) - _REASONS_SHOWN} more")
    return lines


def _send_once(
    store: Store, subject: str, suite: Path | None, events: Mapping[str, str], lines: list[str]
) -> bool:
    """Claim each evaluation's event with a file in the store, and post the lines if any claim is new.

    A post that fails gives up its claims. One that arrives gives up the earlier ones, so that a return to an
    earlier decision is news. Without `suite`, the subject is an evaluation, which names its own.
    """
    try:
        if _is_held.get() and not _was_posted_as_admit(_claims_of(store, subject)):
            return True
        outline = read_outline(suite or Path(store.open(subject).launch().suite))
        if outline.notify is None:
            if outline.problem:
                raise InputError(outline.problem)
            return True
        if outline.problem:
            lines = [*lines, f"The suite file {display_path(outline.file)} does not load. Mend it."]
        news = []
        with ExitStack() as claims:
            for name, event in events.items():
                sent = _claims_of(store, name)
                if _claim(sent, event):
                    claims.callback(_give_up, sent, event)
                    news.append((sent, event))
            if news:
                _post(outline.notify.webhook_env, lines)
            claims.pop_all()
        for sent, event in news:
            _give_up(sent, *(other for other in sent.names() if other != event))
    except LitmusError as error:
        listener().say(f"No webhook was told about {subject}: {error}")
        return False
    return True


class _NoRedirects(HTTPRedirectHandler):
    """Makes a redirect an error. Following it would drop the message, and Slack redirects a wrong URL."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _post(variable: str, lines: list[str]) -> None:
    """Post the lines to the URL in an environment variable. The URL is a secret, so no message shows it."""
    url = os.environ.get(variable, "").strip()
    if not url.startswith(("http://", "https://")):
        raise InputError(f"{variable} holds no http or https URL. Set it where the runs execute.")
    # Slack reads <...> as a link or a mention.
    text = html.escape("\n".join(printable(line, keep="") for line in lines), quote=False)
    body = json.dumps({"text": text, "mrkdwn": False}).encode()
    try:
        request = Request(url, body, {"Content-Type": "application/json"})
        build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        error.close()
        advice = " A redirect is no delivery: check the URL." if 300 <= error.code < 400 else ""
        raise LitmusError(f"the URL in {variable} answered {error.code}.{advice}") from None
    except (OSError, HTTPException, ValueError):
        raise LitmusError(f"the URL in {variable} did not answer.") from None
