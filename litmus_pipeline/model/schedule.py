"""The suite's `schedule` and `notify`: when Dagster runs it, and who is told."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import field_validator

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.section import Section, VariableName

_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_FIELD_RANGES = {
    "minute": "0 to 59",
    "hour": "0 to 23",
    "day of the month": "1 to 31",
    "month": "1 to 12",
    "day of the week": "0 to 7",
}
_PLAIN_FIELD = re.compile(r"([0-9*,/-]|[A-Za-z]{3})+")
"""Numbers and names such as `feb`. cronsim also knows `L`, `LW` and `#`, some of which Dagster refuses."""


class Schedule(Section):
    """A new dated evaluation at each tick."""

    cron: str
    """Minute, hour, day of the month, month and day of the week. `0 2 * * *` is 02:00 each night."""
    timezone: str = "UTC"
    """A name such as Europe/Berlin. The cron and `{date}` are read in it."""

    @property
    def at_most_daily(self) -> bool:
        """True if the cron names one minute of one hour, so that the date is enough to name a tick."""
        return all(field.isdigit() for field in self.cron.split()[:2])

    @field_validator("cron")
    @classmethod
    def _check_cron(cls, cron: str) -> str:
        fields = _SHORTHANDS.get(cron.strip(), cron).split()
        if len(fields) != len(_FIELD_RANGES):
            raise InputError(f'{quoted(cron)} does not have five fields. For 02:00 daily, write "0 2 * * *".')
        for position, (meaning, numbers) in enumerate(_FIELD_RANGES.items()):
            field = fields[position]
            field_alone = ["*"] * len(fields)
            field_alone[position] = field
            if not (_PLAIN_FIELD.fullmatch(field) and _is_valid_cron(field_alone)):
                raise InputError(
                    f"{quoted(field)} cannot be the {meaning}. Use *, or numbers from {numbers}, "
                    "as in 5, 1-5, 1,3 or */2."
                )
        # cronsim would let 30 February pass beside a day of the week, and Dagster would not.
        if not _is_valid_cron([*fields[:-1], "*"]):
            raise InputError(f"{quoted(cron)} names a date that never comes. Correct the day or the month.")
        return " ".join(fields)

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, timezone: str) -> str:
        try:
            ZoneInfo(timezone)
        except (LookupError, ValueError, OSError):
            raise InputError(
                f"{quoted(timezone)} is not a time zone. Write a name such as {_suggest_timezone(timezone)}."
            ) from None
        return timezone


class Notify(Section):
    """A Slack-compatible webhook that gets each decision once."""

    webhook_env: VariableName
    """The environment variable that holds its URL."""


def _is_valid_cron(fields: list[str]) -> bool:
    try:
        CronSim(" ".join(fields), datetime.now())
    except CronSimError:
        return False
    return True


def _suggest_timezone(unknown: str) -> str:
    """Return the zone of the city that the text ends with, or else an example."""
    city = unknown.rpartition("/")[2].replace(" ", "_").lower()
    matches = (zone for zone in available_timezones() if zone.lower().rpartition("/")[2] == city)
    return min(matches, default="Europe/Berlin")
