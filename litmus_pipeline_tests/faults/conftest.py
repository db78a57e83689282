from litmus_pipeline_tests.live.conftest import chain

__all__ = ["chain"]
