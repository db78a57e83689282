from litmus_pipeline.model_apis.http_client import new_session as new_session  # noqa  # isort: skip  # FORWARD  # fmt: skip
