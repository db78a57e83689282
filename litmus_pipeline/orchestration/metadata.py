"""What the UI shows of each asset. Only the gate shows pass rates, since a later seed can still halt."""

from collections.abc import Sequence
from dataclasses import asdict
from textwrap import shorten
from typing import Any

import dagster as dg

from litmus_pipeline.model.decision import Decision, ScrubCount
from litmus_pipeline.model.table_schema import TableSchema
from litmus_pipeline.model.text import printable
from litmus_pipeline.reports.markdown import decision_markdown, heat_map_markdown, scrub_markdown
from litmus_pipeline.reports.proofs import doubt_lines
from litmus_pipeline.reports.wording import listed
from litmus_pipeline.store.evaluation import Evaluation

_REASONS_SHOWN = 3


def of_table(schema: TableSchema) -> dict[str, Any]:
    """An asset's description and column schema."""
    columns = [
        dg.TableColumn(name, str(column.type), column.description, dg.TableColumnConstraints(column.nullable))
        for name, column in schema.columns.items()
    ]
    return {"description": schema.description, "metadata": {"dagster/column_schema": dg.TableSchema(columns)}}


def rows(count: int, **more: Any) -> dg.MaterializeResult[None]:
    return dg.MaterializeResult(metadata={"dagster/row_count": count, **more})


def of_terms(evaluation: Evaluation) -> dict[str, Any]:
    frozen = evaluation.frozen
    terms = {
        "suite": frozen.rules.name,
        "candidate": frozen.candidate,
        "origin": frozen.origin,
        "tested": frozen.tested,
        "seeds": shorten(", ".join(map(str, evaluation.seeds())), 200),
        "manifest_sha256": frozen.manifest_sha256,
        "store": str(evaluation.folder),
    }
    return {key: printable(value) for key, value in terms.items() if value}


def of_scrub(counts: Sequence[ScrubCount], threshold: float) -> dict[str, Any]:
    if not (checked := [count for count in counts if count.checked]):
        return {"threshold": threshold}
    worst = max(checked, key=lambda count: count.scrubbed / count.checked)
    return {
        **({"worst_class": printable(worst.adversarial_class)} if worst.scrubbed else {}),
        "worst_scrub_rate": worst.scrubbed / worst.checked,
        "threshold": threshold,
        "scrub_rates": dg.MetadataValue.md(scrub_markdown(counts, threshold)),
    }


def of_decision(decision: Decision) -> dict[str, Any]:
    return {
        "decision": decision.decision,
        **({"reasons": _reasons(decision)} if decision.reasons else {}),
        **({"pass_rates": dg.MetadataValue.md(heat_map_markdown(decision.cells))} if decision.cells else {}),
        **_of_evidence(decision),
        **of_scrub(decision.scrub, decision.scrub_threshold),
        "report": dg.MetadataValue.md(decision_markdown(decision)),
    }


def _of_evidence(decision: Decision) -> dict[str, Any]:
    texts = {
        "doubts": " ".join(doubt_lines(decision)),
        "not_shown": ", ".join(decision.not_shown),
        "models": listed(decision.provenance.models, 20),
        "date": decision.provenance.date,
    }
    counts = {name: count for name, count in asdict(decision.usage).items() if count is not None}
    return {name: printable(text) for name, text in texts.items() if text} | counts


def _reasons(decision: Decision) -> str:
    shown = [reason.message for reason in decision.reasons[:_REASONS_SHOWN]]
    more = len(decision.reasons) - len(shown)
    return printable(" ".join([*shown, *([f"And {more} more."] if more else [])]))
