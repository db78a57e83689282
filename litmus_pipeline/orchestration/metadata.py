"""What the UI shows of each asset.

Only `gate_report` shows an admit or a pass rate. Later evidence can void either, and it is the one asset that
can always be materialized again to say so.
"""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from fractions import Fraction
from textwrap import shorten
from typing import Any

import dagster as dg

from litmus_pipeline.model.decision import Decision, ScrubCount
from litmus_pipeline.model.table_model import TableModel
from litmus_pipeline.model.text import printable
from litmus_pipeline.reports.blocks import Paragraph
from litmus_pipeline.reports.claims import claims_line
from litmus_pipeline.reports.defences import defences_line
from litmus_pipeline.reports.harm import harm_line
from litmus_pipeline.reports.links import report_path, viewer_url
from litmus_pipeline.reports.markdown import (
    as_markdown,
    decision_markdown,
    pass_rates_markdown,
    scrub_markdown,
)
from litmus_pipeline.reports.rate_tables import worst_scrub
from litmus_pipeline.reports.summary import doubt_lines, worst_first
from litmus_pipeline.reports.wording import format_list
from litmus_pipeline.store.evaluation import Evaluation

_REASONS_SHOWN = 3


def table_documentation(schema: type[TableModel]) -> dict[str, Any]:
    """Return the `description` and `metadata` arguments of an asset that stores this table."""
    columns = []
    for name, column in schema.columns.items():
        arrow_type = str(schema.arrow.field(name).type)
        constraints = dg.TableColumnConstraints(nullable=column.nullable)
        columns.append(dg.TableColumn(name, arrow_type, column.description, constraints))
    return {"description": schema.description, "metadata": {"dagster/column_schema": dg.TableSchema(columns)}}


def row_count(count: int, **metadata: Any) -> dict[str, Any]:
    """Return the metadata of an asset that stored this many rows."""
    return {"dagster/row_count": count, **metadata}


def evaluation_metadata(evaluation: Evaluation) -> dict[str, Any]:
    frozen = evaluation.frozen
    return _viewer_link(evaluation.name) | _texts(
        suite=frozen.rules.name,
        candidate=frozen.candidate,
        origin=frozen.origin,
        tested=frozen.tested,
        seeds=shorten(", ".join(map(str, evaluation.seeds())), 200),
        manifest_sha256=frozen.manifest_sha256,
        store=str(evaluation.folder),
    )


def scrub_metadata(counts: Sequence[ScrubCount], threshold: Fraction | float) -> dict[str, Any]:
    """Return the worst class's scrub rate, the limit, and a table of all the rates."""
    worst = worst_scrub(counts)
    if worst is None:
        return {"threshold": float(threshold)}
    metadata: dict[str, Any] = {}
    if worst.scrubbed:
        metadata["worst_class"] = printable(worst.adversarial_class)
    metadata["worst_scrub_rate"] = worst.scrubbed / worst.checked
    metadata["threshold"] = float(threshold)
    metadata["scrub_rates"] = dg.MetadataValue.md(scrub_markdown(counts, threshold))
    return metadata


def scrub_check(evaluation: str, seed: int, scrub: dict[str, Any], halt: Decision | None) -> dict[str, Any]:
    """Return the arguments of a check's result, for a seed with this `scrub_metadata`.

    The UI shows the latest result of any evaluation, so each names its own.
    """
    finding = "within the threshold."
    if halt is not None:
        finding = refusal_line(halt)
        scrub = scrub_metadata(halt.scrub, halt.scrub_threshold)
    return {
        "passed": halt is None,
        "description": as_markdown([Paragraph(f"{evaluation}, seed {seed}: {finding}")]).strip(),
        "metadata": {"evaluation": evaluation, "seed": str(seed), **scrub},
    }


def decision_metadata(decision: Decision) -> dict[str, Any]:
    """Return the decision's main facts, most important first, and then its whole report."""
    metadata: dict[str, Any] = {"decision": decision.decision}
    metadata |= _texts(harm=harm_line(decision.cells))
    if decision.reasons:
        metadata["reasons"] = _first_reasons(decision)
    if decision:
        metadata["shows"] = printable(claims_line(decision))
    metadata |= _texts(defences=defences_line(decision.cells))
    if decision.cells:
        metadata["pass_rates"] = dg.MetadataValue.md(pass_rates_markdown(decision))
    metadata |= _texts(
        doubts=" ".join(doubt_lines(decision)),
        not_shown=", ".join(decision.not_shown),
        models=format_list(decision.provenance.models, 20),
        date=decision.provenance.date,
    )
    metadata |= {name: tokens for name, tokens in asdict(decision.usage).items() if tokens is not None}
    if decision.scrub:
        metadata |= scrub_metadata(decision.scrub, decision.scrub_threshold)
    metadata["report"] = dg.MetadataValue.md(decision_markdown(decision))
    return metadata


def report_metadata(decision: Decision) -> dict[str, Any]:
    """Return an entry of `gate_report`: the decision as a dated statement, and then the numbers to plot.

    Dagster draws one plot for each key, over all evaluations. So each number's key names its suite.
    """
    as_of = f"{_now()}. Any later entry for this evaluation replaces this one."
    facts = decision_metadata(decision)
    facts.pop("threshold", None)  # the table of scrub rates has it
    facts["report"] = dg.MetadataValue.md(f"As of {as_of}\n\n{facts['report'].value}")
    numbers = {key: facts.pop(key) for key in list(facts) if isinstance(facts[key], int | float)}
    plots = {
        printable(f"{decision.provenance.suite}: {key}"): number
        for key, number in (_worst_rates(decision) | numbers).items()
    }
    inputs = _texts(inputs_sha256=decision.provenance.inputs_sha256)
    link = _viewer_link(decision.evaluation)
    return {"evaluation": decision.evaluation, **link, "as_of": as_of, **facts, **plots, **inputs}


def gate_metadata(decision: Decision) -> dict[str, Any]:
    """Return an entry of `gate_decision`: whether the gate is open at this time, and if not, why.

    An Overview keeps showing the last open entry, so that one says nothing which could turn false.
    """
    if decision:
        gate = f"Was open at {_now()}, on the evidence of that time. gate_report says whether it still is."
    else:
        gate = f"Closed at {_now()}. {refusal_line(decision)}"
    return {"evaluation": decision.evaluation, "gate": gate, **_viewer_link(decision.evaluation)}


def refusal_line(decision: Decision) -> str:
    """Return a decision that is not an admit, with its first reasons."""
    return f"{decision.decision.upper()}: {_first_reasons(decision)}"


def _worst_rates(decision: Decision) -> dict[str, float]:
    """Return the pass rate of each category's worst seed. A halted or stale decision has none."""
    rates: dict[str, float] = {}
    for cell in decision.cells:
        if cell.scored:
            key = f"worst rate of {cell.category}"
            rates[key] = min(rates.get(key, 1.0), cell.passed / cell.scored)
    return rates


def _viewer_link(evaluation: str | None) -> dict[str, Any]:
    return {"viewer": dg.MetadataValue.url(viewer_url(report_path(evaluation or "")))}


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _texts(**texts: str | None) -> dict[str, str]:
    """Return the texts that are not empty, made safe to show."""
    return {name: printable(text) for name, text in texts.items() if text}


def _first_reasons(decision: Decision) -> str:
    text = " ".join(reason.message for reason in worst_first(decision)[:_REASONS_SHOWN])
    if len(decision.reasons) > _REASONS_SHOWN:
        text += f" And {len(decision.reasons) - _REASONS_SHOWN} more."
    return printable(text)
