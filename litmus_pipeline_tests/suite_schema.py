"""Prints docs/suite.schema.json."""

import json

from litmus_pipeline.model.suite import Suite


def suite_schema():
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Suite.model_json_schema()}


if __name__ == "__main__":
    print(json.dumps(suite_schema(), indent=1))
