import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from litmus_pipeline.viewer import list_page
from litmus_pipeline.viewer.chart import lay_out
from litmus_pipeline.viewer.overview import Reading
from litmus_pipeline_tests.building import records, run_stages
from litmus_pipeline_tests.reports import making
from litmus_pipeline_tests.viewer.browsing import night


def chart_of(page, name):
    [chart] = [
        each for each in page.html.split('<figure class="card chart">')[1:] if f"<h3>{name}</h3>" in each
    ]
    return chart.partition("</figure>")[0]


def test_the_list_goes_by_the_night_of_the_trials_and_not_by_when_they_were_imported(viewer):
    night(3, records(failed=7)), night(1), night(4, suite="other"), night(2)
    names = re.findall(r"(ADMIT|BLOCK) (\S+)", viewer("/").text)
    assert names == [
        ("ADMIT", "other.4"),
        ("BLOCK", "nightly.3"),
        ("ADMIT", "nightly.2"),
        ("ADMIT", "nightly.1"),
    ]
    assert re.findall(r"(?:ADMIT|BLOCK) (\S+)", viewer("/?q=LY.2").text) == ["nightly.2"]


def test_a_long_list_says_how_many_it_leaves_out_and_the_suite_s_pages_have_them(viewer, monkeypatch):
    monkeypatch.setattr(list_page, "_ROWS_A_PAGE", 2)
    night(1), night(2), night(3)
    assert "The newest 2 of 3" in viewer("/").text
    first = viewer("/suites/nightly?nights=2")
    [older] = [link for link in first.links if "page=2" in link]
    assert ("nightly.1" in first.text, "nightly.1" in viewer(older).text) == (False, True)


def test_the_chart_has_each_night_s_worst_seed_and_never_the_mean(viewer):
    night(1, records() + records(seed=1, failed=2))
    night(2, records(failed=8) + records(seed=1))
    page = viewer("/suites/nightly")
    chart = chart_of(page, "override")
    assert re.findall(r"(\d+) of 20 passed under seed (\d)", chart) == [("18", "1"), ("12", "0")]
    [(above, first_y), (below, second_y)] = re.findall(
        r'<circle class="(\w+)" cx="[^"]*" cy="([\d.]+)%', chart
    )
    floor_y = re.search(r'class="limit"[^>]* y1="([\d.]+)%', chart)[1]
    assert (above, below) == ("good", "bad")
    assert float(first_y) < float(floor_y) < float(second_y)
    assert page.html.index("<h3>override") < page.html.index("<h3>steady")


def test_a_halted_night_has_a_mark_and_a_scrub_rate_but_no_pass_rate(viewer):
    night(1), night(2, records(scrubbed=4, failed=3)), night(3)
    page = viewer("/suites/nightly")
    chart = chart_of(page, "override")
    assert [chart.count(part) for part in ('class="halted"', "<circle", 'class="rate"')] == [1, 2, 0]
    assert "4 of 20 scrubbed" in chart_of(page, "Scrub rate")


def test_a_night_that_lacks_a_seed_is_not_drawn_as_meeting_its_floor(viewer):
    night(1, seeds=[0, 1])
    assert re.findall(r'<circle class="(\w+)"', chart_of(viewer("/suites/nightly"), "override")) == [
        "doubtful"
    ]


def test_a_category_with_no_scored_trial_tonight_comes_first_and_shows_no_old_rate_as_its_own(viewer):
    night(1), night(2, records(passed=None, error="it broke"))
    page = viewer("/suites/nightly")
    assert page.html.index("<h3>override") < page.html.index("<h3>steady")
    assert "override Not scored The newest evaluation has no rate. On 2020-01-01: 100%." in page.text
    assert "there is no chart, for override" in viewer("/suites/nightly?nights=1").text


def test_a_rejudge_of_an_old_night_does_not_hide_the_newest_block(viewer):
    night(1), night(2, records(failed=9))
    run_stages(Path("nightly/suite.yaml"), "again", origin="nightly.1", rejudge=True)
    assert re.findall(r"(?:ADMIT|BLOCK) (\S+)", viewer("/").text) == ["nightly.2", "again", "nightly.1"]


def test_changes_of_suite_and_judge_are_marked_even_across_a_halt_or_a_page(viewer):
    night(1), night(2, floor="80%"), night(3, records(scrubbed=4), floor="80%")
    night(4, records(judge="another"), floor="80%"), night(5, records(judge="another"), floor="80%")
    assert "The judge of override changed." in viewer("/suites/nightly?nights=2").text
    for path in ("/suites/nightly", "/suites/nightly?nights=4"):
        page = viewer(path)
        assert re.findall(r'class="flag"[^>]*>(\w+)', chart_of(page, "override")) == ["S", "J"]
        assert page.text.count("The judge of override changed.") == 1 + page.html.count("<svg")


@pytest.mark.parametrize(
    ("failures", "said"),
    [
        ([0, 1, 1, 1, 2, 2, 3, 5], "Falling for 4 evaluations, from 95% on 2020-01-04."),
        ([0, 2, 0, 1], "It was 100% on 2020-01-01."),
        ([0, 1, 2, 3, 3, 3], "It was 100% on 2020-01-01."),
    ],
)
def test_a_slide_is_said_in_words_only_while_it_lasts(viewer, failures, said):
    for day, failed in enumerate(failures, 1):
        night(day, records(failed=failed))
    assert said in chart_of(viewer("/suites/nightly"), "override")


def test_the_report_links_each_failing_cell_to_its_failures_and_the_file_has_no_links(viewer, litmus):
    making.blocked()
    page = viewer("/evaluations/e")
    cell = "/evaluations/e/trials?category=override&seed=1&outcome=failed"
    assert {cell, "/evaluations/e/trials?category=override&outcome=failed"} <= set(page.links)
    assert viewer(cell).trials == ["p17@1", "p18@1", "p19@1"]
    litmus("report", "e")
    assert "<a " not in Path("e.html").read_text()


_SHARES = st.integers(1, 10**6).flatmap(lambda whole: st.tuples(st.integers(0, whole), st.just(whole)))


@given(st.lists(_SHARES, min_size=1, max_size=5), st.floats(0, 1), st.sampled_from([0, 1]))
def test_every_mark_of_a_chart_lies_inside_its_plot(shares, limit, end):
    chart = lay_out([Reading(part, whole, limit, 0, "good") for part, whole in shares], fixed_end=end)
    assert 2 <= len(chart.ticks) <= 6
    assert all(0 <= value <= 100 for each in chart.columns for value in (each.x, each.y, each.limit_y))
