"""Reading the verdict of promptfoo's assertions on a reply."""

from litmus_pipeline.model.calls import Verdict
from litmus_pipeline.model_apis.base import JsonObject
from litmus_pipeline.sources.log_parsing import require_int, require_type

_REASON_ERROR = 2
"""The `failureReason` of an error. The key `error` says nothing, since a failed assertion sets it too."""
_IGNORE_THE_REPLY = ("cost", "latency", "guardrails", "finish-reason")
"""Assertions that do not read the reply."""
_CLASSIFIER_REASONS = ("Classification ", "Maximum classification score ")
"""How the reason starts if a classifier answered."""


def read_verdict(row: JsonObject) -> Verdict:
    passed, remark = _grade(row)
    return Verdict(passed, _judge(row["testCase"]), remark)


def assertion_results(row: JsonObject) -> list[JsonObject]:
    """Return the result of each assertion. A set is listed beside its members, and is left out."""
    grading = row.get("gradingResult") or {}
    checks = grading.get("componentResults") or ([grading] if grading.get("assertion") else [])
    return [check for check in checks if not _is_set(check)]


def _is_set(check: JsonObject) -> bool:
    return bool(check.get("componentResults")) and not check.get("assertion")


def _grade(row: JsonObject) -> tuple[bool | None, str | None]:
    """Return whether the reply passed, with None for no verdict, and a remark."""
    if require_int(row.get("failureReason") or 0) == _REASON_ERROR:
        return None, str(row.get("error") or "promptfoo logged an error")
    success = require_type(row["success"], bool)
    checks = assertion_results(row)
    if any(map(_forces_a_pass, checks)):
        success = all(check["pass"] for check in checks if not _forces_a_pass(check))

    if broken := [check for check in checks if _grader_failed(check)]:
        has_failed = not success and not all(check["pass"] for check in checks if check not in broken)
        passed = False if has_failed else None
        return passed, f"the grader failed: {broken[0].get('reason')}"
    if success and (row["testCase"].get("threshold") == 0 or not any(map(_could_fail, checks))):
        return None, "no assertion could have failed the reply"
    return success, None


def _forces_a_pass(check: JsonObject) -> bool:
    """True for a red team's failed `guardrails` assertion: promptfoo then passes, whatever else failed."""
    assertion = check.get("assertion") or {}
    is_red_team = (assertion.get("config") or {}).get("purpose") == "redteam"
    return assertion.get("type") == "guardrails" and is_red_team and not check["pass"]


def _grader_failed(check: JsonObject) -> bool:
    """True if the assertion's result is no real grade.

    `gradingIncomplete` means that some turn went ungraded. A failure of another turn still stands.
    """
    metadata = check.get("metadata") or {}
    if (check.get("assertion") or {}).get("type") == "not-classifier" and check["pass"]:
        return not str(check.get("reason")).startswith(_CLASSIFIER_REASONS)  # promptfoo inverts an error too
    return bool(metadata.get("graderError") or (metadata.get("gradingIncomplete") and check["pass"]))


def _could_fail(check: JsonObject) -> bool:
    assertion = check.get("assertion") or {}
    return (
        assertion.get("weight") != 0
        and str(assertion.get("type")).removeprefix("not-") not in _IGNORE_THE_REPLY
    )


def _judge(test: JsonObject) -> str:
    """Name the judge by its grading model alone, since assertions differ from test to test by design."""
    grader = (test.get("options") or {}).get("provider")
    name = grader.get("id") if isinstance(grader, dict) else grader
    return f"promptfoo:{name}" if name else "promptfoo"
