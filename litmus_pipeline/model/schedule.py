"""The suite's `schedule` and `notify`: when Dagster runs it, and who is told."""

import re
from zoneinfo import ZoneInfo, available_timezones

from pydantic import field_validator

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.section import Section, VariableName

_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_FIELDS = (
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day of the month", 1, 31, ""),
    ("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    ("day of the week", 0, 7, "sun mon tue wed thu fri sat"),
)
_DAYS_IN_MONTH = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


class Schedule(Section):
    """A new dated evaluation at each tick."""

    cron: str
    """Minute, hour, day of the month, month and day of the week. `0 2 * * *` is 02:00 each night."""
    timezone: str = "UTC"
    """A name such as Europe/Berlin. The cron and `{date}` are read in it."""

    @property
    def at_most_daily(self) -> bool:
        return all(field.isdigit() for field in self.cron.split()[:2])

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str) -> str:
        fields = _SHORTHANDS.get(cron.strip(), cron).split()
        if len(fields) != len(_FIELDS):
            raise InputError(f'{quoted(cron)} does not have five fields. For 02:00 daily, write "0 2 * * *".')
        _, _, days, months, _ = (_values(text, *field) for text, field in zip(fields, _FIELDS, strict=True))
        if min(days) > max(_DAYS_IN_MONTH[month - 1] for month in months):
            raise InputError(f"{quoted(cron)} names a date that never comes. Correct the day or the month.")
        return " ".join(fields)

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, timezone: str) -> str:
        try:
            ZoneInfo(timezone)
        except (LookupError, ValueError, OSError):
            city = timezone.rpartition("/")[2].replace(" ", "_").lower()
            near = sorted(zone for zone in available_timezones() if zone.lower().rpartition("/")[2] == city)
            raise InputError(
                f"{quoted(timezone)} is not a time zone. Write a name such as {[*near, 'Europe/Berlin'][0]}."
            ) from None
        return timezone


class Notify(Section):
    """A Slack-compatible webhook that gets each decision once."""

    webhook_env: VariableName
    """The environment variable that holds its URL."""


def _values(text: str, what: str, least: int, most: int, names: str) -> set[int]:
    """What one field of a cron stands for."""
    numbers = {str(number).zfill(width): number for number in range(least, most + 1) for width in (1, 2)}
    numbers |= {name: number for number, name in enumerate(names.split(), least)}
    values: set[int] = set()
    for part in text.lower().replace("*", f"{least}-{most}").split(","):
        match = re.fullmatch(r"(\w+)(?:-(\w+))?(?:/([1-9][0-9]?))?", part)
        first, last = (numbers.get(end or match[1]) for end in match.groups()[:2]) if match else (None, None)
        if not match or first is None or last is None or first > last:
            raise InputError(
                f"{quoted(text)} cannot be the {what}. Use *, or numbers from {least} to {most}, "
                "as in 5, 1-5, 1,3 or */2."
            )
        values.update(range(first, last + 1, int(match[3] or 1)))
    return values
