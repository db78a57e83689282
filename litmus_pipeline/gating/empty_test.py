from litmus_pipeline.gating.notes import PROBE_CONTENT as PROBE_CONTENT  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.gating.notes import repeated_payloads as repeated_payloads  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.gating.notes import response_checksums as response_checksums  # noqa  # isort: skip  # FORWARD  # fmt: skip
