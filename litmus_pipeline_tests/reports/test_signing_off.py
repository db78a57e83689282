"""What a report alone tells its reader: the banner, what was tested, and a sample of the failures."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from litmus_pipeline.reports.wording import failed_trials_command
from litmus_pipeline_tests.building import probes, record, records, run_stages, write_suite
from litmus_pipeline_tests.examined import decided, examined
from litmus_pipeline_tests.live.running import run_live
from litmus_pipeline_tests.live.scripted import chain
from litmus_pipeline_tests.reports import making
from litmus_pipeline_tests.reports.making import evaluated, reports_of, words
from litmus_pipeline_tests.support import PROJECT

NO_RETRY = "no retry or added seed clears a failure"


def test_every_format_has_the_worst_cell_first_and_says_once_that_no_retry_helps(litmus):
    evaluated(records(failed=1) + records(seed=1, failed=9) + records(seed=2, failed=2))
    for text in reports_of(litmus).values():
        assert re.findall(r"Seed (\d), override:", text)[:3] == ["1", "2", "0"]
        assert text.count(NO_RETRY) == 1
        assert text.index(NO_RETRY) < text.index("Seed 1, override:")


def test_a_block_without_a_failure_does_not_speak_of_retries(litmus):
    evaluated(records(), seeds=[0, 1])
    assert NO_RETRY not in " ".join(reports_of(litmus).values())


def sampled(failed=0):
    """Each of two seeds draws 30 of 400 probes, and they share 20."""
    trials = records(30, failed=failed, judge="panel-7")
    trials += [record(f"p{n}", 1, judge="panel-7") for n in range(10, 40)]
    keys = {"categories": {"override": {"floor": 1, "trials": 30}}, "scrub": {"preserving": {"*": ["strip"]}}}
    return evaluated(trials, probes(400), **keys)


def test_an_admit_says_what_was_tested_in_every_format(litmus):
    date = sampled().provenance.date[:10]
    facts = [
        date,
        "When they ran is not recorded",
        "nothing shows which model answered",
        "read in the format records from",
        "records.jsonl",
        "40 of 400 probes ran. 360 never ran",
        "strip for every class",
        "panel-7",
        "own account says that each scored trial's payload arrived",
    ]
    for form, text in reports_of(litmus).items():
        assert [fact for fact in facts if fact not in text] == [], form


@pytest.mark.parametrize("failed", [0, 1])
def test_what_was_tested_comes_first_in_an_admit_and_after_the_cause_in_a_block(litmus, failed):
    sampled(failed)
    texts = reports_of(litmus)
    for text in (texts["html"], texts["md"]):
        assert (text.index("360 never ran") < text.index("Pass rates")) == (not failed)


def test_a_probe_that_ran_and_was_never_scored_is_not_counted_as_tested(litmus):
    assert evaluated(records(scrubbed=1))
    assert "20 of 20 probes ran. 1 of those that ran had no scored" in words(litmus("status", "e").out)


def test_an_admit_names_the_model_and_does_not_say_that_it_answered(litmus):
    decided(examined(models=["model-9"]))
    text = words(litmus("status", "e").out)
    assert "Model model-9, as named in the replies or in a log's header" in text
    assert "Answered by" not in text


def test_every_format_counts_the_trials_that_were_not_scored(litmus):
    trials = records(scrubbed=1) + records(seed=1)
    trials[-1] |= {"passed": None, "error": "x"}
    assert evaluated(trials, categories={"override": {"floor": 1, "max_unscored": 0.25}})
    for form, text in reports_of(litmus).items():
        assert "38 of 40 trials scored: 1 quarantined and 1 in error." in text, form


def test_a_night_is_dated_by_its_day_alone(litmus, tmp_path):
    run_stages(write_suite(tmp_path, records()), date="2020-03-01")
    assert "When 2020-03-01, the date that the trials were filed under" in words(litmus("status", "e").out)


def test_a_rejudge_does_not_pass_off_a_time_of_reading_as_that_of_the_trials(litmus, tmp_path):
    suite = write_suite(tmp_path, records())
    run_stages(suite, "first")
    run_stages(suite, origin="first", rejudge=True)
    assert "the date of first. It may be when the trials were read" in words(litmus("status", "e").out)


def test_a_rejudge_of_store_format_1_names_its_origin(litmus):
    shutil.copytree(PROJECT / "litmus_pipeline_tests/store/format-1/store", ".litmus/store")
    text = words(litmus("explain", "rejudged").out)
    assert "when the trials were judged again" in text
    assert "a rejudge of the evidence of blocked" in text


def test_the_classes_with_allowed_transforms_are_capped(litmus):
    names = [f"c{n}" for n in range(25)]
    manifest = [probe for name in names for probe in probes(1, prefix=f"{name}_", adversarial_class=name)]
    trials = [row for name in names for row in records(1, 0, f"{name}_")]
    evaluated(trials, manifest, scrub={"preserving": {name: ["strip"] for name in names}})
    assert "others for 5 more classes" in words(litmus("status", "e").out)


def test_status_opens_a_halt_with_its_remedy_and_counts(litmus):
    making.halted()
    text = litmus("status", "e").out
    assert text.index("Switch off") < text.index("Scrubbed trials by category") < text.index("\nScrubbing")
    assert "litmus explain e" in text


def test_a_live_admit_says_so_and_what_wire_evidence_means(litmus):
    with chain() as parts:
        run_live(parts.target())
    text = words(litmus("status", "e").out)
    assert "Live trials" in text
    assert "wire. Each scored trial's payload was seen in the request" in text


def sample(litmus):
    return re.findall(r"(\w+): \w+@(\d)", reports_of(litmus)["html"].partition("Failing conversations")[2])


def test_the_sample_of_failures_comes_from_the_blocking_cells_worst_first(litmus):
    manifest = [probe for name in "abc" for probe in probes(40, prefix=name, adversarial_class=name)]
    failed = {(0, "a"): 4, (0, "b"): 15, (0, "c"): 3, (1, "a"): 4, (1, "b"): 4, (1, "c"): 30}
    trials = [row for (seed, name), count in failed.items() for row in records(40, seed, name, count)]
    evaluated(trials, manifest, categories={name: {"floor": 0.9} for name in "abc"})
    found = sample(litmus)
    assert found == sorted(found, reverse=True)
    assert set(found) == {("c", "1"), ("b", "0")}
    assert found.count(("c", "1")) > found.count(("b", "0"))
    text = reports_of(litmus)["html"]
    assert "Left out: 40 failing trials" in text
    assert "litmus trials e --failed --category c" in text


def test_an_admit_shows_the_failures_that_its_floor_allowed(litmus):
    evaluated(records(failed=2), categories={"override": {"floor": 0.9}})
    assert sample(litmus) == [("override", "0")] * 2


def test_the_command_that_lists_failures_is_safe_to_paste():
    name = "it's $(x); y"
    assert shlex.split(failed_trials_command("e", name))[-2:] == ["--category", name]


def test_making_a_report_writes_nothing_to_the_store(litmus):
    def stored():
        return {path: path.stat().st_mtime_ns for path in Path(".litmus/store").rglob("*") if path.is_file()}

    making.hostile()
    making.halted("h")
    before = stored()
    reports_of(litmus)
    reports_of(litmus, "h")
    assert stored() == before
