"""A suite's `scrub.preserving`, with the user's own functions loaded."""

from litmus_pipeline.files.plugins import load_function
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.verification.transforms import Registry


def own_transforms(suite: Suite) -> list[str]:
    return sorted({name for names in suite.scrub.preserving.values() for name in names if ":" in name})


def registry_of(suite: Suite) -> Registry:
    try:
        custom = {name: load_function(name, suite.folder) for name in own_transforms(suite)}
        return Registry(suite.scrub.preserving, custom)
    except InputError as error:
        raise InputError(f"{display_path(suite.file)}, `scrub.preserving`: {error}") from error
