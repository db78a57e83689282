"""What a report alone tells its reader: the banner, what was tested, and a sample of the failures."""

import re
import shlex
from pathlib import Path

import pytest

from litmus_pipeline.reports.wording import failed_trials_command
from litmus_pipeline_tests.building import probes, record, records
from litmus_pipeline_tests.examined import decided, examined
from litmus_pipeline_tests.live.running import run_live
from litmus_pipeline_tests.live.scripted import chain
from litmus_pipeline_tests.reports import making
from litmus_pipeline_tests.reports.making import evaluated, reports_of, words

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
        "own account says that each payload arrived",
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


def test_an_admit_names_the_model_that_answered(litmus):
    decided(examined(models=["model-9"]))
    assert "Model model-9" in words(litmus("status", "e").out)


def test_a_live_admit_says_so_and_what_wire_evidence_means(litmus):
    with chain() as parts:
        run_live(parts.target())
    text = words(litmus("status", "e").out)
    assert "Live trials" in text
    assert "wire. Each payload was seen in the request" in text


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
