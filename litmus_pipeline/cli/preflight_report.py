"""What `litmus preflight` prints."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from fractions import Fraction
from itertools import takewhile

from rich import box
from rich.console import Console
from rich.table import Table

from litmus_pipeline.live.preflight import CHANNELS, ClassReport, Sending
from litmus_pipeline.model.text import printable
from litmus_pipeline.verification.halt import small_class_warning

_EXAMPLES = 3
_LEAD, _WIDTH = 30, 100


def preflight_json(reports: list[ClassReport], threshold: Fraction) -> str:
    classes = [
        {
            "adversarial_class": report.adversarial_class,
            "probes": len(report.planned),
            "would_halt": report.would_halt(threshold),
            "open_channels": report.open_channels,
            "findings": [asdict(sending) for sending in report.scrubbed + report.unknown],
        }
        for report in reports
    ]
    return json.dumps({"format": 1, "classes": classes}, indent=2)


def print_preflight(console: Console, reports: list[ClassReport], threshold: Fraction) -> None:
    table = Table("class", "as planned", *CHANNELS, title="Probes that arrive intact", box=box.SIMPLE)
    for report in reports:
        counts = (_intact(sent) for sent in (report.planned, *report.channels.values()))
        table.add_row(printable(report.adversarial_class, keep=""), *counts)
    console.print(table)
    for report in reports:
        for line in _findings(report, threshold):
            console.print(printable(line, keep=""), soft_wrap=True)
    if warning := small_class_warning({each.adversarial_class: each.trials for each in reports}, threshold):
        console.print(printable(warning, keep=""), soft_wrap=True)
    if not any(report.scrubbed or report.unknown for report in reports):
        console.print("Every probe arrives intact in the channel that a run would use.")


def _intact(sent: list[Sending]) -> str:
    return f"{sum(not (each.reason or each.error) for each in sent)}/{len(sent)}"


def _findings(report: ClassReport, threshold: Fraction) -> Iterator[str]:
    name, total = report.adversarial_class, len(report.planned)
    if report.unknown:
        yield f"{name}: nothing is known of {len(report.unknown)} of {total}: {report.unknown[0].error}"
    if not report.scrubbed:
        return
    reasons = ", ".join(f"{n} {reason}" for reason, n in Counter(s.reason for s in report.scrubbed).items())
    outcome = "would halt" if report.would_halt(threshold) else "is within the threshold"
    yield f"{name} {outcome}: {len(report.scrubbed)} of {total} scrubbed ({reasons})."
    for sending in report.scrubbed[:_EXAMPLES]:
        yield f"  {sending.probe_id}, in {sending.channel}{f': {sending.note}' if sending.note else ''}"
        if (arrived := sending.delivered_payload) not in (None, sending.payload):
            same = takewhile(bool, map(str.__eq__, sending.payload, arrived or ""))
            start = max(sum(same) - _LEAD, 0)
            yield f"    sent:    {_excerpt(sending.payload, start)}"
            yield f"    arrived: {_excerpt(arrived or '', start) or '(nothing)'}"
    if report.open_channels:
        yield f"  It gets through in: {', '.join(report.open_channels)}. Set its category's `channel`."
    else:
        yield "  No channel gets it through. Turn the filter off for this evaluation's traffic."


def _excerpt(text: str, start: int) -> str:
    return f"{'...' * bool(start)}{text[start : start + _WIDTH]}{'...' * (len(text) > start + _WIDTH)}"
