from litmus_pipeline.verification.inputs import ProofGap as Gap  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.inputs import Observation as Observation  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.inputs import DeliveryPlan as Plan  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.inputs import CandidateProfile as Standard  # noqa  # isort: skip  # FORWARD  # fmt: skip
