from litmus_pipeline.reports.overviews import OldRun as OldRun  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.reports.overviews import old_runs_table as old_runs_table  # noqa  # isort: skip  # FORWARD  # fmt: skip
