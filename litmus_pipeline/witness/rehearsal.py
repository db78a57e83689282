from litmus_pipeline.witness.dry_run import new_dry_run_mark as signed_mark  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.witness.dry_run import without_dry_run_marks as without_marks  # noqa  # isort: skip  # FORWARD  # fmt: skip
