"""How a run ends when its evaluation is blocked or halted."""

import dagster as dg

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.text import printable
from litmus_pipeline.orchestration.metadata import refusal_line
from litmus_pipeline.orchestration.supervision import Context
from litmus_pipeline.orchestration.unofficial import tag_run
from litmus_pipeline.reports.summary import worst_first
from litmus_pipeline.reports.wording import clip

CAUSE_TAG = "litmus/cause"
"""The list of runs shows tags, and not why a run failed."""


def refusal(context: Context, decision: Decision) -> dg.Failure:
    """Tag the run with the first cause of its block or halt, and return the failure that ends it."""
    cause = printable(clip(worst_first(decision)[0].message), keep="")
    tag_run(context.instance, context.run.run_id, {CAUSE_TAG: cause})
    message = f"{refusal_line(decision)}\nThis is the decision on {decision.evaluation}, not a crash."
    return dg.Failure(f"{message} gate_report has the whole report.", allow_retries=False)
