"""Model APIs: translating each to and from `model.calls`, and calling one over HTTP.

Each file in `apis/` defines `API`, an instance of `ModelApi`, and is named as a suite names that API.
"""

import importlib
import pkgutil
from functools import cache

from litmus_pipeline.model_apis import apis
from litmus_pipeline.model_apis.base import ModelApi


@cache
def all_apis() -> dict[str, ModelApi]:
    names = (module.name for module in pkgutil.iter_modules(apis.__path__))
    return {name: importlib.import_module(f"{apis.__name__}.{name}").API for name in names}


def api_at(path: str) -> ModelApi | None:
    """The API that a POST to this path speaks, under any prefix."""
    if "/threads/" in path:  # the Assistants API has a `messages` of its own
        return None
    return next((api for api in all_apis().values() if path.rstrip("/").endswith(api.path)), None)
