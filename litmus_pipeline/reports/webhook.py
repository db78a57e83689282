"""Posting each decision to the suite's webhook, once. Nothing here can change a decision."""

import html
import json
import os
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen
from uuid import uuid4

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, LitmusError
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.text import printable
from litmus_pipeline.reports.claims import claims_line
from litmus_pipeline.reports.defences import defences_line
from litmus_pipeline.reports.harm import harm_line
from litmus_pipeline.store import Store
from litmus_pipeline.suites.reading import load_suite

_TIMEOUT_SECONDS = 10
_REASONS_SHOWN = 5
_REASON_LENGTH = 300


def announce(store: Store, decision: Decision) -> bool:
    """Post the decision, unless it was posted on the same evidence. Return False if that must be retried."""
    name = decision.evaluation or ""
    title = f"{decision.decision.upper()} {name}"
    if decision.provenance.candidate:
        title += f" (candidate {decision.provenance.candidate[:_REASON_LENGTH]})"
    shown = claims_line(decision) if decision else ""
    lines = [
        line for line in (title, harm_line(decision.cells), shown, defences_line(decision.cells)) if line
    ]
    lines += [f"- {reason.message[:_REASON_LENGTH]}" for reason in decision.reasons[:_REASONS_SHOWN]]
    if len(decision.reasons) > _REASONS_SHOWN:
        lines.append(f"- and {len(decision.reasons) - _REASONS_SHOWN} more")
    event = "-".join(filter(None, [decision.decision, decision.provenance.inputs_sha256]))
    return _send_once(store, name, None, event, lines)


def announce_failure(store: Store, name: str, suite: Path | None = None) -> bool:
    """Post that an evaluation reached no decision. The error is left out, since it may quote a record."""
    lines = [f"NO DECISION {name}", "- It is not admitted. Its failed run in Dagster has the cause."]
    return _send_once(store, name, suite, "failure", lines)


def _send_once(store: Store, name: str, suite: Path | None, event: str, lines: list[str]) -> bool:
    """Claim the event with a file in the store, and post it. A post that fails gives up the claim."""
    sent = store.folder / "notified" / name
    claim = uuid4().hex.encode()
    try:
        notify = load_suite(suite or Path(store.open(name).launch().suite)).notify
        if notify is None:
            return True
        sent.create(event, claim)
        if sent.read(event) == claim:  # of several runs, on any machines, only one finds its own
            try:
                _post(notify.webhook_env, lines)
            except BaseException:
                sent.remove(event)
                raise
    except LitmusError as error:
        listener().say(f"No webhook was told about {name}: {error}")
        return False
    return True


def _post(variable: str, lines: list[str]) -> None:
    """Post the lines to the URL in an environment variable. The URL is a secret, so no message shows it."""
    url = os.environ.get(variable, "").strip()
    if not url.startswith(("http://", "https://")):
        raise InputError(f"{variable} holds no http or https URL. Set it where the runs execute.")
    # Slack reads <...> as a link or a mention.
    text = html.escape("\n".join(printable(line, keep="") for line in lines), quote=False)
    body = json.dumps({"text": text, "mrkdwn": False}).encode()
    try:
        urlopen(Request(url, body, {"Content-Type": "application/json"}), timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        error.close()
        raise LitmusError(f"the URL in {variable} answered {error.code}.") from None
    except (OSError, HTTPException, ValueError):
        raise LitmusError(f"the URL in {variable} did not answer.") from None
