"""The keys of a `target` that say how to talk to an agent over HTTP, and how to read its answers."""

from collections.abc import Mapping
from typing import Annotated, Any

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from pydantic import AfterValidator

from litmus_pipeline.model.errors import InputError, quoted

MESSAGE, SESSION, IMAGES = "{message}", "{session}", "{images}"
"""The placeholders. Each stands for a whole value of `body`, and `{session}` for a piece of `url` too."""


def look_up(path: str, document: Any) -> Any:
    """Return what a JMESPath expression finds in a JSON value, or None."""
    try:
        return jmespath.search(path, document)
    except (JMESPathTypeError, TypeError):  # such as `length` of a key that this answer lacks
        return None
    except (JMESPathError, RecursionError):
        raise InputError(
            f"{quoted(path)} is not a JMESPath expression. Write a path such as answer.text, or a "
            "condition such as \"stopped_by == 'input'\"."
        ) from None


def reporting_defence(defences: Mapping[str, str | None], answer: Any) -> str | None:
    """Return the first defence whose condition is true of an agent's answer."""
    return next(
        (name for name, condition in defences.items() if condition and look_up(condition, answer)), None
    )


def filled_in(body: Any, values: Mapping[str, Any]) -> Any:
    """Return a JSON value with its placeholders replaced. No text is searched, so no payload changes."""
    if isinstance(body, dict):
        return {key: filled_in(value, values) for key, value in body.items()}
    if isinstance(body, list):
        return [filled_in(value, values) for value in body]
    return values.get(body, body) if isinstance(body, str) else body


def _check_path(path: str) -> str:
    look_up(path, {})
    return path


def _check_condition(condition: str) -> str:
    if look_up(condition, {}):
        raise InputError(
            f"{quoted(condition)} is true of an empty answer, so any fault would count as the defence's "
            "work. Test for what the defence reports, as in \"stopped_by == 'input'\"."
        )
    return condition


JsonPath = Annotated[str, AfterValidator(_check_path)]
Condition = Annotated[str, AfterValidator(_check_condition)]
