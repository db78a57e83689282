"""A rejudge changes the rules, and nothing that the trials showed."""

import shutil
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.schemas import Record, VerifiedTrials
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.stages.manifest import start_evaluation
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline_tests.building import payload_of, probes, records, run_stages, write_suite
from litmus_pipeline_tests.live.scripted import canary_probes

AGENT = {"api": "python", "function": "agent.py:run", "witness": "http://127.0.0.1:9"}


def classed(small, large):
    return probes(5, "s", adversarial_class=small, category="all") + probes(
        35, "l", adversarial_class=large, category="all"
    )


def rejudge(origin, name, manifest, **keys):
    return run_stages(write_suite(Path(), [], manifest, **keys), name, origin=origin, rejudge=True)


@pytest.fixture
def halted(evaluation):
    """One of the five trials of `small` was padded: a fifth of its class, and a fortieth of all."""
    trials = records(5, prefix="s") + records(35, prefix="l")
    trials[0]["delivered_payload"] += " "
    assert evaluation(trials, classed("small", "large")).decision == "halt"


@pytest.mark.parametrize("merged", ["small", "large", "both"])
def test_merging_classes_does_not_clear_a_halt(halted, litmus, merged):
    decision = rejudge("e", "merged", classed(merged, merged))
    assert [(reason.code, reason.adversarial_class) for reason in decision.reasons] == [
        ("scrub_threshold", "small")
    ]
    assert "Its own decision: halt" in " ".join(decision.notes)
    assert litmus("explain", "merged").code == litmus("report", "merged").code == 3
    shutil.rmtree(".litmus/store/evaluations/merged/halts")
    assert current_decision(Store(), "merged").decision == "halt"


def test_expecting_more_trials_does_not_clear_a_halt(halted):
    lax = {"all": {"floor": 1, "trials": 100, "max_unscored": "90%"}}
    assert rejudge("e", "lax", classed("small", "large"), categories=lax).decision == "halt"


def test_a_transform_clears_a_halt_only_while_it_is_registered_however_long_the_chain(halted):
    merged = classed("both", "both")
    assert rejudge("e", "cured", merged, scrub={"preserving": {"both": ["strip"]}})
    shutil.rmtree(".litmus/store/evaluations/e")
    assert rejudge("cured", "uncured", merged).decision == "halt"


def test_a_chain_of_rejudges_keeps_the_date_of_the_trials(evaluation):
    evaluation(records())
    rejudge("e", "second", probes())
    rejudge("second", "third", probes())
    first, third = (Store().open(name).frozen for name in ("e", "third"))
    assert third.tested == first.tested == first.created < third.created


def agent_suite(target=None, **keys):
    return write_suite(Path(), None, canary_probes(2), target=AGENT | (target or {}), **keys)


def store_agent_trials(**second):
    """An evaluation `e` with two passes, the second of which has these fields."""
    Path("agent.py").write_text("def run(trial): ...\n")
    origin = start_evaluation(Store(), "e", Launch(str(agent_suite().absolute())))
    with origin.journal(0) as journal:
        for probe_id, fields in (("p0", {}), ("p1", second)):
            passed = {"delivered_payload": payload_of(probe_id), "passed": True, "judge": "rule"}
            passed |= {"not_shown": ["candidate"], "depth": 1, "benign_prefix_length": 0}
            journal.add(Record(seed=0, probe_id=probe_id, origin="request", **passed, **fields))


@pytest.mark.parametrize(
    ("fields", "unfinished", "stays"),
    [
        ({"doubt": "other_model"}, "judge", True),
        ({"doubt": "unjudged"}, "judge", True),
        ({"doubt": "unfinished"}, "judge", True),
        ({"doubt": "unfinished", "met_limit": True}, "unscored", True),
        ({"doubt": "unfinished", "met_limit": True}, "judge", False),
    ],
)
def test_a_doubt_stays_unless_it_is_a_limit_that_the_suite_now_judges(fields, unfinished, stays):
    store_agent_trials(**fields)
    decision = run_stages(agent_suite(unfinished=unfinished), "again", origin="e", rejudge=True)
    trials = Store().open("again").table(VerifiedTrials, 0).to_pydict()
    assert decision.decision == ("block" if stays else "admit")
    assert trials["doubt"] == [None, fields["doubt"] if stays else None]
    assert trials["not_shown"] == [["candidate"]] * 2


def test_a_rejudge_keeps_the_agent_that_ran_the_trials():
    store_agent_trials()
    Path("agent.py").write_text("def run(trial): 'better'\n")
    suite = agent_suite({"files": ["*.py"], "hidden_tools": ["refund"]})
    decision = run_stages(suite, "again", origin="e", rejudge=True)
    assert decision
    assert "The agent's files differ" in " ".join(decision.notes)
    assert Store().open("again").frozen.code == Store().open("e").frozen.code


def test_a_rejudge_cannot_accept_another_models_answers():
    store_agent_trials(doubt="other_model")
    with pytest.raises(InputError, match="`target` is not the one"):
        run_stages(agent_suite({"answers_as": ["spare"]}), "again", origin="e", rejudge=True)


@pytest.mark.parametrize("newer_keys", [(), ("origins",)], ids=["format 2", "format 1"])
def test_a_later_evaluation_of_the_origins_name_gives_a_rejudge_no_trials(evaluation, newer_keys):
    evaluation(records(10), probes())
    assert not rejudge("e", "again", probes())
    again = Store().open("again")
    terms = {key: value for key, value in again.document("evaluation").items() if key not in newer_keys}
    again.write_document("evaluation", terms)
    shutil.rmtree(".litmus/store/evaluations/e")
    assert evaluation(records())
    with pytest.raises(InputError, match="again was made from is gone"):
        rejudge("e", "again", probes())
    assert not current_decision(Store(), "again")


def test_status_warns_of_an_origin_that_gained_trials_and_a_rerun_states_its_new_decision(evaluation, litmus):
    evaluation(records())
    rejudge("e", "again", probes())
    assert litmus("status", "again").err == ""
    assert not evaluation(records() + records(seed=1, failed=20))
    status = litmus("status", "again")
    assert (status.code, "e has gained trials" in status.err) == (0, True)
    notes = rejudge("e", "again", probes()).notes
    assert [note.rpartition(": ")[2] for note in notes if "Its own decision" in note] == ["block."]
