"""What `litmus prune` prints."""

from collections.abc import Mapping
from typing import Any

from rich.filesize import decimal

from litmus_pipeline.reports.blocks import Block, Heading, Table, bullets_if_any, section, table_row
from litmus_pipeline.reports.wording import format_count, format_time
from litmus_pipeline.stages.pruning import PrunePlan


def prune_json(plan: PrunePlan, errors: Mapping[str, str], *, dry_run: bool) -> dict[str, Any]:
    pruned = [
        {
            "evaluation": each.tombstone.name,
            "suite": each.tombstone.suite,
            "created": each.tombstone.created,
            "decision": each.tombstone.decision,
            "bytes": each.size,
            "error": errors.get(each.tombstone.name),
        }
        for each in plan.deletions
    ]
    kept = [{"evaluation": name, "why": why} for name, why in sorted(plan.kept.items())]
    return {"dry_run": dry_run, "pruned": pruned, "kept": kept}


def prune_report(plan: PrunePlan, errors: Mapping[str, str], *, dry_run: bool) -> list[Block]:
    rows = [
        table_row(
            each.tombstone.name,
            each.tombstone.decision if each.evaluation else "already pruned",
            format_time(each.tombstone.created),
            decimal(each.size),
        )
        for each in plan.deletions
    ]
    tables = [Table(["Evaluation", "Decision", "Created (UTC)", "Size"], rows)] if rows else []
    return [
        *section("To prune" if dry_run else "Pruned", tables),
        *section("Kept", bullets_if_any([f"{name}: {why}" for name, why in sorted(plan.kept.items())])),
        *section("Errors", bullets_if_any([f"{name}: {error}" for name, error in errors.items()])),
        Heading(_last_line(plan, errors, dry_run)),
    ]


def _last_line(plan: PrunePlan, errors: Mapping[str, str], dry_run: bool) -> str:
    if not plan.deletions:
        return "There is nothing to prune."
    count = format_count(len(plan.deletions), "evaluation")
    size = decimal(sum(each.size for each in plan.deletions))
    if dry_run:
        return f"Nothing was deleted. To prune {count} ({size}) for good, add --yes."
    if errors:
        return f"Pruned {count}, but files of {len(errors):,} are left. Mend the cause, and prune again."
    return f"Pruned {count} ({size})."
