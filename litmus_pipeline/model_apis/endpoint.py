from litmus_pipeline.model_apis.http_client import EndpointResponse as Answer  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.model_apis.http_client import Endpoint as Endpoint  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.model_apis.http_client import read_api_key as api_key  # noqa  # isort: skip  # FORWARD  # fmt: skip
