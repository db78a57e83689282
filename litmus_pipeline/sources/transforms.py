"""Loading the transforms that a suite's `scrub.preserving` names."""

from litmus_pipeline.files.plugins import load_function
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.suite import Rules, Suite
from litmus_pipeline.verification.transforms import TransformRegistry


def load_transforms(suite: Suite) -> TransformRegistry:
    """Return the preserving transforms of each class, with the user's own functions imported."""
    try:
        custom = {name: load_function(name, suite.folder) for name in custom_transform_names(suite)}
        return TransformRegistry(suite.scrub.preserving, custom)
    except InputError as error:
        raise InputError(f"{display_path(suite.file)}, `scrub.preserving`: {error}") from error


def custom_transform_names(rules: Rules) -> list[str]:
    """Return the names of the user's own transforms, each written `file.py:function`."""
    return sorted({name for names in rules.scrub.preserving.values() for name in names if ":" in name})
