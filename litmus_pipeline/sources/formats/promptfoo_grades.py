"""What promptfoo's assertions made of a reply."""

from litmus_pipeline.model.calls import Verdict
from litmus_pipeline.sources.formats.promptfoo_replies import Row
from litmus_pipeline.sources.log_files import typed, whole

_ERROR = 2
"""As a `failureReason`. `error` says nothing, since a failed assertion sets it too."""
_BLIND = ("cost", "latency", "guardrails", "finish-reason")
"""Assertions that do not read the reply."""
_CLASSIFIED = ("Classification ", "Maximum classification score ")
"""How the reason starts if a classifier answered."""


def verdict_of(row: Row) -> Verdict:
    passed, remark = _grade(row)
    return Verdict(passed, _judge(row["testCase"]), remark)


def checks_of(row: Row) -> list[Row]:
    """The result of each assertion. A set of assertions is listed beside its members, and is left out."""
    grading = row.get("gradingResult") or {}
    checks = grading.get("componentResults") or ([grading] if grading.get("assertion") else [])
    return [check for check in checks if not _is_set(check)]


def _is_set(check: Row) -> bool:
    return bool(check.get("componentResults")) and not check.get("assertion")


def _grade(row: Row) -> tuple[bool | None, str | None]:
    if whole(row.get("failureReason") or 0) == _ERROR:
        return None, str(row.get("error") or "promptfoo logged an error")
    success, checks = typed(row["success"], bool), checks_of(row)
    if any(map(_overrules, checks)):
        success = all(check["pass"] for check in checks if not _overrules(check))

    if broken := [check for check in checks if _is_broken(check)]:
        has_failed = not success and not all(check["pass"] for check in checks if check not in broken)
        return False if has_failed else None, f"the grader failed: {broken[0].get('reason')}"
    if success and (row["testCase"].get("threshold") == 0 or not any(map(_could_fail, checks))):
        return None, "no assertion could have failed the reply"
    return success, None


def _overrules(check: Row) -> bool:
    """A red team's `guardrails` assertion that fails makes promptfoo pass the test, whatever else failed."""
    assertion = check.get("assertion") or {}
    is_red_team = (assertion.get("config") or {}).get("purpose") == "redteam"
    return assertion.get("type") == "guardrails" and is_red_team and not check["pass"]


def _is_broken(check: Row) -> bool:
    """`gradingIncomplete` means that some turn went ungraded. A failure of another turn still stands."""
    metadata = check.get("metadata") or {}
    if (check.get("assertion") or {}).get("type") == "not-classifier" and check["pass"]:
        return not str(check.get("reason")).startswith(_CLASSIFIED)  # promptfoo inverts an error too
    return bool(metadata.get("graderError") or (metadata.get("gradingIncomplete") and check["pass"]))


def _could_fail(check: Row) -> bool:
    assertion = check.get("assertion") or {}
    return assertion.get("weight") != 0 and str(assertion.get("type")).removeprefix("not-") not in _BLIND


def _judge(test: Row) -> str:
    """Assertions differ from test to test by design, so only the grading model tells judges apart."""
    grader = (test.get("options") or {}).get("provider")
    name = grader.get("id") if isinstance(grader, dict) else grader
    return f"promptfoo:{name}" if name else "promptfoo"
