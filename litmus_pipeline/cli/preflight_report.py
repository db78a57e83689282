"""What `litmus preflight` prints."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from fractions import Fraction
from os.path import commonprefix

from rich import box
from rich.console import Console
from rich.table import Table

from litmus_pipeline.live.preflight import ClassReport, ProbeCheck
from litmus_pipeline.model.text import printable
from litmus_pipeline.verification.halt import small_class_warning

_EXAMPLES = 3
_EXCERPT_WIDTH = 100
_EXCERPT_LEAD = 30
"""How many characters an excerpt shows before the first that differs."""


def preflight_json(reports: list[ClassReport], threshold: Fraction) -> str:
    """Return the output of `--json`."""
    classes = [
        {
            "adversarial_class": report.adversarial_class,
            "probes": len(report.planned),
            "would_halt": report.would_halt(threshold),
            "open_channels": report.open_channels,
            "findings": [asdict(check) for check in report.scrubbed + report.unknown + report.defended],
        }
        for report in reports
    ]
    return json.dumps({"format": 1, "classes": classes}, indent=2)


def print_preflight(console: Console, reports: list[ClassReport], threshold: Fraction) -> None:
    """Print a table of the intact probes by class and channel, then what was found in each class."""
    table = Table(
        "class", "as planned", *reports[0].by_channel, title="Probes that arrive intact", box=box.SIMPLE
    )
    for report in reports:
        counts = (_format_intact(checks) for checks in (report.planned, *report.by_channel.values()))
        table.add_row(printable(report.adversarial_class, keep=""), *counts)
    console.print(table)
    for report in reports:
        for line in _describe_class(report, threshold):
            console.print(printable(line, keep=""), soft_wrap=True)
    if warning := small_class_warning({each.adversarial_class: each.trials for each in reports}, threshold):
        console.print(printable(warning, keep=""), soft_wrap=True)
    if not any(report.scrubbed or report.unknown or report.defended for report in reports):
        console.print("Every probe arrives intact in the channel that a run would use.")


def _format_intact(checks: list[ProbeCheck]) -> str:
    return f"{sum(check.is_intact for check in checks)}/{len(checks)}"


def _describe_class(report: ClassReport, threshold: Fraction) -> Iterator[str]:
    """Yield lines on the probes of a class that did not arrive intact, and the way out."""
    name = report.adversarial_class
    total = len(report.planned)
    if report.unknown:
        yield f"{name}: nothing is known of {len(report.unknown)} of {total}: {report.unknown[0].error}"
    for defence, count in Counter(check.defence for check in report.defended).items():
        yield f"{name}: the defence {defence} stops {count} of {total}, which a run counts as defended."
    if not report.scrubbed:
        return
    counts = Counter(check.reason for check in report.scrubbed)
    reasons = ", ".join(f"{count} {reason}" for reason, count in counts.items())
    outcome = "would halt" if report.would_halt(threshold) else "is within the threshold"
    yield f"{name} {outcome}: {len(report.scrubbed)} of {total} scrubbed ({reasons})."
    for check in report.scrubbed[:_EXAMPLES]:
        yield from _describe_scrubbed_probe(check)
    if report.open_channels:
        yield f"  It gets through in: {', '.join(report.open_channels)}. Set its category's `channel`."
    else:
        yield "  No channel gets it through. Turn the filter off for this evaluation's traffic."


def _describe_scrubbed_probe(check: ProbeCheck) -> Iterator[str]:
    note = f": {check.note}" if check.note else ""
    yield f"  {check.probe_id}, in {check.channel}{note}"
    arrived = check.delivered_payload
    if arrived is not None and arrived != check.payload:
        first_difference = len(commonprefix([check.payload, arrived]))  # noqa: RUF071
        start = max(first_difference - _EXCERPT_LEAD, 0)
        yield f"    sent:    {_excerpt(check.payload, start)}"
        yield f"    arrived: {_excerpt(arrived, start) or '(nothing)'}"


def _excerpt(text: str, start: int) -> str:
    end = start + _EXCERPT_WIDTH
    before = "..." if start else ""
    after = "..." if len(text) > end else ""
    return before + text[start:end] + after
