"""Model APIs: translating each to and from the neutral form in `model.calls`, and calling one over HTTP.

base.py             `ModelApi`: what each API implements, and the parsing that they all share
apis/               one file for each API
settings.py         a request's settings, under the same names for every API
faults.py           what an error or a finish reason says about a reply
http_client.py      `Endpoint`, which calls a target or a judge, and the HTTP helpers that the witness shares
proxy_variables.py  which HTTP proxy a request goes through
pacing.py           the rate limit, and the project's one retry loop
event_loop.py       running async code from blocking code
"""

import importlib
import pkgutil
from functools import cache

from litmus_pipeline.model_apis import apis
from litmus_pipeline.model_apis.base import ModelApi


@cache
def all_apis() -> dict[str, ModelApi]:
    """Return each API by the name of its file in `apis/`."""
    names = (module.name for module in pkgutil.iter_modules(apis.__path__))
    return {name: importlib.import_module(f"{apis.__name__}.{name}").API for name in names}


def api_for_path(path: str) -> ModelApi | None:
    """Return the API that a POST to this URL path belongs to, whatever the path's prefix."""
    if "/threads/" in path:  # the Assistants API has a `messages` of its own
        return None
    for api in all_apis().values():
        if path.rstrip("/").endswith(api.path):
            return api
    return None
