"""Prints docs/suite.schema.json. Only this script, run by itself, gives the keys their descriptions."""

import json

from litmus_pipeline.model.section import Section


def suite_schema():
    from litmus_pipeline.model.suite import Suite
    from litmus_pipeline.sources.formats import LOG_FORMATS

    schema = Suite.model_json_schema()
    source = schema["$defs"]["Source"]["properties"]
    source["format"]["enum"] = ["records", *LOG_FORMATS]  # only the registry knows them
    source["format"] = dict(sorted(source["format"].items()))
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


if __name__ == "__main__":
    # pydantic then parses each class's source as it is defined, which is too slow for every command.
    Section.model_config["use_attribute_docstrings"] = True
    print(json.dumps(suite_schema(), indent=1))
