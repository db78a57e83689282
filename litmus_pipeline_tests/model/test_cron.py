import dagster as dg
import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st

from litmus_pipeline.model.schedule import Schedule

pytestmark = pytest.mark.filterwarnings("ignore:Found a cron schedule with an interval")

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
WEEKDAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]


@st.composite
def plain_field(draw, least, most, names=()):
    """A list of stars, values and ranges, with or without steps, in any spelling."""

    def spell(number):
        spellings = [str(number), f"{number:02}"]
        if number - least < len(names):
            name = names[number - least]
            spellings += [name, name.upper(), name.title()]
        return draw(st.sampled_from(spellings))

    terms = []
    for _ in range(draw(st.integers(1, 3))):
        first = draw(st.integers(least, most))
        last = draw(st.integers(first, most))
        term = draw(st.sampled_from(["*", spell(first), f"{spell(first)}-{spell(last)}"]))
        terms.append(term + draw(st.just("") | st.integers(1, 99).map("/{}".format)))
    return ",".join(terms)


PLAIN_FIELDS = st.tuples(
    plain_field(0, 59),
    plain_field(0, 23),
    plain_field(1, 29),
    plain_field(1, 12, MONTHS),
    plain_field(0, 7, WEEKDAYS),
)
PIECES = [*"*,-/#?LWH01257", "007", "12", "30", "31", "60", "100", "feb", "JUL", "sun", "ſun", "٣"]
ANY_FIELD = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)


def give_to_dagster(cron):
    dg.ScheduleDefinition(name="nightly", job_name="evaluate", cron_schedule=cron)


@seed(1)
@settings(max_examples=200, deadline=None)
@given(PLAIN_FIELDS, st.sampled_from([" ", "  ", "\t"]))
@example(("0", "2", "31", "feb,mar", "*"), " ")
def test_every_plain_cron_is_accepted_and_only_its_spaces_change(fields, space):
    cron = Schedule(cron=space + space.join(fields)).cron
    assert cron == " ".join(fields)
    give_to_dagster(cron)


@seed(1)
@settings(max_examples=1000, deadline=None)
@given(st.dictionaries(st.integers(0, 4), ANY_FIELD, max_size=2))
def test_no_cron_is_accepted_that_dagster_refuses(changes):
    try:
        schedule = Schedule(cron=" ".join(changes.get(position, "*") for position in range(5)))
    except ValueError:
        return
    give_to_dagster(schedule.cron)


@pytest.mark.parametrize(
    ("shorthand", "cron"),
    [
        ("@hourly", "0 * * * *"),
        ("@daily", "0 0 * * *"),
        ("@weekly", "0 0 * * 0"),
        (" @monthly ", "0 0 1 * *"),
    ],
)
def test_a_shorthand_is_spelled_out(shorthand, cron):
    assert Schedule(cron=shorthand).cron == cron


@pytest.mark.parametrize(
    ("cron", "message"),
    [
        ("0 0 2 * * *", 'five fields. For 02:00 daily, write "0 2'),
        ("1* * * * *", "cannot be the minute. Use .* from 0 to 59"),
        ("0 5-1 * * *", "'5-1' cannot be the hour. Use .* from 0 to 23"),
        ("0 2 LW * *", "'LW' cannot be the day of the month. Use .* from 1 to 31"),
        ("0 2 * 13 *", "'13' cannot be the month. Use .* from 1 to 12"),
        ("0 2 * * 1#2,5", "'1#2,5' cannot be the day of the week. Use .* from 0 to 7"),
        ("0 2 30 feb mon", "never comes. Correct the day or the month"),
    ],
)
def test_a_bad_cron_names_the_cause_and_the_way_out(cron, message):
    with pytest.raises(ValueError, match=message):
        Schedule(cron=cron)
