from litmus_pipeline.store.checksummed import FORMAT as FORMAT  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.store.checksummed import from_stored as from_stored  # isort: skip  # FORWARD  # fmt: skip
