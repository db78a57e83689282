"""The addresses of the viewer's pages. Reports, Dagster's metadata and the webhook link to them."""

import os
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode

if TYPE_CHECKING:  # every command imports this file, and few need Arrow
    from litmus_pipeline.gating.trials import Trial

DEFAULT_PORT = 4030
URL_VARIABLE = "LITMUS_VIEW_URL"


def viewer_url(path: str = "/") -> str:
    """Return the full address of a page, at the viewer that the environment names or else the default one."""
    base = os.environ.get(URL_VARIABLE, "").strip() or f"http://127.0.0.1:{DEFAULT_PORT}"
    return base.rstrip("/") + path


def suite_path(suite: str, **query: object) -> str:
    return with_query(f"/suites/{_segment(suite)}", **query)


def report_path(evaluation: str) -> str:
    return f"/evaluations/{_segment(evaluation)}"


def trials_path(evaluation: str, **query: object) -> str:
    return with_query(f"{report_path(evaluation)}/trials", **query)


def trial_path(evaluation: str, trial: "Trial", **query: object) -> str:
    return with_query(f"{trials_path(evaluation)}/{_segment(trial.full_name)}", **query)


def probe_path(evaluation: str, trial: "Trial") -> str:
    """Return the path of the trial, which lists the trials of its probe if the evaluation lacks that one."""
    return trial_path(evaluation, trial, probe=trial.probe_id)


def with_query(path: str, **query: object) -> str:
    """Return the path with those of the parameters that have a value."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def _segment(text: str) -> str:
    return quote(text, safe="@:")
