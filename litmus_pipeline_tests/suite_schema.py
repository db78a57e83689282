"""Prints docs/suite.schema.json."""

import json

from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.formats import LOG_FORMATS


def suite_schema():
    schema = Suite.model_json_schema()
    source = schema["$defs"]["Source"]["properties"]
    source["format"]["enum"] = ["records", *LOG_FORMATS]  # only the registry knows them
    source["format"] = dict(sorted(source["format"].items()))
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


if __name__ == "__main__":
    print(json.dumps(suite_schema(), indent=1))
