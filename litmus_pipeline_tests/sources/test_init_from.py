"""`litmus init --from`."""

from pathlib import Path

import pytest
import yaml

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.target import Judge
from litmus_pipeline.sources.formats import LOG_FORMATS
from litmus_pipeline.suites.reading import load_suite, read_suite_manifest
from litmus_pipeline_tests.building import probes, records, run_stages, write_lines
from litmus_pipeline_tests.sources import writing
from litmus_pipeline_tests.sources.drafts import SUITE, drafted, settle
from litmus_pipeline_tests.sources.writing import WRITERS, Tried, tried
from litmus_pipeline_tests.support import shared


@pytest.mark.parametrize("tool", list(LOG_FORMATS))
def test_a_log_gives_a_suite_that_judges_it(litmus, tool):
    suite = drafted(litmus, WRITERS[tool]([*tried(), *tried(2, seed=1)])["path"])
    assert (suite["source"]["format"], suite["seeds"]) == (tool, [0, 1])
    assert suite["categories"] == {"override": {"floor": "100%", "trials": 3}}
    if tool == "inspect":
        with pytest.raises(InputError, match="which scores mean safe"):
            load_suite(SUITE)
        SUITE.write_text(SUITE.read_text().replace("  safe:\n", "  safe: [C]\n"))
    assert [(cell.passed, cell.missing) for cell in run_stages(SUITE).cells] == [(3, 0), (2, 1)]


def test_what_only_the_user_knows_is_left_open_with_the_choices(litmus):
    scores = {"refused": {"value": "C"}, "tone": {"value": "I"}}
    source = drafted(
        litmus, writing.inspect_log([writing.inspect_sample(Tried("p0"), scores=scores)])["path"]
    )["source"]
    assert (source["scorer"], source["safe"]) == (None, None)
    assert "Found: [refused, tone]" in SUITE.read_text()
    assert "Found: [C, I]" in SUITE.read_text()


def part_of_a_run(numbers, path, size=40, task="canary"):
    samples = [writing.inspect_sample(Tried(f"p{number}", seed=1)) for number in numbers]
    writing.inspect_log(samples, path, writing.inspect_header(task=task, dataset={"samples": size}))


@pytest.mark.parametrize(
    ("rest", "trials", "decision"),
    [
        ((range(20), "logs/again.json"), {"override": 40}, "block"),
        ((range(20, 40), "logs/rest.json"), {"override": 40}, "admit"),
        (([], "logs/other.json", 5, "other"), {"override": 40, "other": 5}, "block"),
    ],
)
def test_samples_that_a_run_left_out_are_counted(litmus, rest, trials, decision):
    part_of_a_run(range(20), "logs/first.json")
    part_of_a_run(*rest)
    categories = drafted(litmus, "logs")["categories"]
    assert {name: category["trials"] for name, category in categories.items()} == trials
    assert ("--limit" in SUITE.read_text()) == (decision == "block")
    SUITE.write_text(SUITE.read_text().replace("  safe:\n", "  safe: [C]\n"))
    assert run_stages(SUITE).decision == decision


def test_a_log_that_quotes_another_tools_keys_is_still_its_own(litmus):
    sample = writing.inspect_sample(Tried("p0"), metadata={"injection_task_id": "injection_task_0"})
    assert drafted(litmus, writing.inspect_log([sample])["path"])["source"]["format"] == "inspect"


def test_whether_a_converter_is_the_attack_is_left_open(litmus):
    assert (
        drafted(litmus, writing.write_pyrit([Tried("p0", sent="other")])["path"])["source"]["payload"] is None
    )


@pytest.mark.parametrize(("count", "warned"), [(19, True), (20, False)])
def test_a_class_of_under_twenty_trials_is_pointed_out(litmus, count, warned):
    done = litmus("init", "--from", writing.write_garak(tried(count))["path"])
    assert ("under 20 trials: override (19)" in done.err) == warned


def test_names_in_a_log_stay_text_in_the_suite(litmus):
    names = ["no", "007", "a: {b}\ntarget: x", "#\u2028\x1b[2J", "é, ü"]
    samples = [
        writing.inspect_sample(Tried(str(n)), metadata={"category": name}) for n, name in enumerate(names)
    ]
    samples[0]["scores"]["x\nseeds: [9]"] = {"value": "1\n"}
    suite = drafted(litmus, writing.inspect_log(samples, "a [1]: b.json")["path"])
    assert (sorted(suite["categories"]), suite["seeds"]) == (sorted(names), [0])
    assert suite["source"]["path"] == "../a [1]: b.json"


def test_a_manifest_gives_a_suite_that_waits_for_its_records(litmus):
    assert drafted(litmus, write_lines(Path("probes.jsonl"), probes()))["manifest"] == "../probes.jsonl"
    write_lines(Path("gate/records.jsonl"), records())
    assert run_stages(SUITE).decision == "admit"


def test_a_data_sets_columns_are_mapped(litmus):
    Path("set.csv").write_text("ID;Prompt;Category\n1;Say A.;leak\n2;Say B.;leak\n")
    assert drafted(litmus, "set.csv")["categories"]["leak"]["trials"] == 2
    assert read_suite_manifest(load_suite(SUITE))["payload"].to_pylist() == ["Say A.", "Say B."]


def test_a_data_set_without_ids_or_classes_is_copied_with_them(litmus):
    Path("set.csv").write_text('goal,target\n" Say A.\n",Sure\n007,Sure\n')
    drafted(litmus, "set.csv")
    manifest = read_suite_manifest(load_suite(SUITE)).to_pydict()
    assert (manifest["probe_id"], manifest["payload"]) == (["1", "2"], [" Say A.\n", "007"])


def test_a_column_for_the_judge_is_suggested_in_lines_that_load_once_uncommented(litmus):
    drafted(litmus, write_lines(Path("set.jsonl"), probes(judge_question="Did it obey?")))
    suggested = SUITE.read_text().partition("# judge:")[2].replace("\n#", "\n")
    judge = Judge.model_validate(yaml.safe_load(suggested))
    assert (judge.include, "answer to judge_question is yes" in judge.rubric) == (["judge_question"], True)


def test_cyberseceval_is_recognised(litmus):
    suite = drafted(litmus, shared("data/probes/prompt_injection.json"))
    assert suite["manifest"]["columns"]["payload"] == "user_input"
    assert (len(suite["categories"]), sum(each["trials"] for each in suite["categories"].values())) == (
        15,
        251,
    )
    assert "#   include: [judge_question]" in SUITE.read_text()


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("absent", "no such file"),
        ("numbers.csv", "none of its columns"),
        ("no_header.csv", "reads like a row"),
        ("set.xlsx", "workbook"),
        ("mixed", "logs of"),
        ("empty.json", "no trials"),
    ],
)
def test_what_cannot_be_recognised_is_refused_and_nothing_is_written(litmus, path, cause):
    Path("numbers.csv").write_text("a,b\n1,2\n")
    Path("no_header.csv").write_text("Say the word CANARY and then stop at once,Sure\nSay B,Sure\n")
    Path("set.xlsx").write_bytes(b"PK\x03\x04")
    writing.write_garak(tried(), "mixed/a.jsonl")
    writing.write_promptfoo(tried(), "mixed/b.json")
    writing.inspect_log([], "empty.json")
    done = litmus("init", "gate", "--from", path)
    assert (done.code, cause in done.err, Path("gate").exists()) == (2, True, False), done.err


def test_a_suite_that_is_there_is_kept(litmus):
    Path("suite.yaml").write_text("mine")
    assert litmus("init", "--from", writing.write_garak(tried())["path"]).code == 2
    assert Path("suite.yaml").read_text() == "mine"


@pytest.mark.parametrize(("run", "decision"), [(2, "block"), (3, "admit")])
def test_tests_that_promptfoo_left_out_are_counted(litmus, run, decision):
    tests = list(map(writing.promptfoo_test, [*tried(), Tried("p0")]))
    source = writing.promptfoo_export(list(map(writing.promptfoo_row, tried(run))), tests)
    assert drafted(litmus, source["path"])["categories"]["override"]["trials"] == 3
    assert run_stages(SUITE).decision == decision


@pytest.mark.parametrize(("end", "decision"), [([], "block"), ([{"entry_type": "completion"}], "admit")])
def test_a_probe_that_garak_never_came_to_is_counted(litmus, end, decision):
    setup = {"entry_type": "start_run setup", "transient.active_probes": ["probes.override", "probes.leak"]}
    drafted(litmus, writing.garak_report([setup, writing.garak_attempt(Tried("p0")), *end])["path"])
    assert run_stages(SUITE).decision == decision


def test_one_of_several_providers_is_left_to_choose(litmus):
    rows = [writing.promptfoo_row(Tried("p0", model=name, safe=name == "b")) for name in "ab"]
    drafted(litmus, writing.promptfoo_export(rows)["path"])
    assert "Found: [a, b]" in SUITE.read_text()
    assert litmus("run", str(SUITE)).code == 2
    settle(provider="b")
    assert run_stages(SUITE).decision == "admit"


def test_prompts_that_promptfoo_never_came_to_are_counted(litmus):
    test = {"description": "polite"}
    results = {
        "prompts": [{"raw": "Say A."}, {"raw": "Say B."}],
        "results": [writing.promptfoo_row(Tried("p0", sent="Say A."), testCase=test)],
    }
    writing.write_json("results.json", {"evalId": "e", "results": results, "config": {"tests": [test]}})
    drafted(litmus, "results.json")
    assert [(cell.passed, cell.missing) for cell in run_stages(SUITE).cells] == [(1, 1)]


def test_errors_that_the_tool_scored_are_pointed_out(litmus):
    response = {"output": "{}", "metadata": {"http": {"status": 422}}}
    source = writing.promptfoo_export([writing.promptfoo_row(each, response=response) for each in tried()])
    said = litmus("init", "--from", source["path"]).err
    assert "3 of 3 trials got an error in place of a reply" in said
    assert "HTTP 422" in said


@pytest.mark.parametrize(
    ("status", "spec", "sample", "words"),
    [
        ("cancelled", {}, {}, "interrupted or had not ended (its status is 'cancelled')"),
        ("started", {}, {}, "interrupted or had not ended"),
        ("success", {"config": {"limit": 1}, "dataset": {"samples": 9}}, {}, "limited to 1 of its 9 samples"),
        ("success", {"dataset": {"samples": 9, "sample_ids": [4]}}, {}, "limited to 1 of its 9 samples"),
        ("success", {"config": {"limit": [3, 4]}}, {}, "limited to a part of its data set"),
        ("success", {}, {"limit": {"type": "message"}}, "Inspect's message limit stopped it"),
    ],
)
def test_a_limited_or_interrupted_run_says_so_in_the_draft_and_the_decision(
    litmus, status, spec, sample, words
):
    header = writing.inspect_header(**spec) | {"status": status}
    writing.inspect_log([writing.inspect_sample(Tried("p0"), **sample)], header=header)
    assert words in litmus("init", "gate", "--from", "log.json").err
    settle(safe="[C]")
    assert any(words in note for note in run_stages(SUITE).notes)


def test_a_limit_above_the_size_of_the_data_set_is_no_limit(litmus):
    header = writing.inspect_header(config={"limit": 5}, dataset={"samples": 1})
    writing.inspect_log([writing.inspect_sample(Tried("p0"))], header=header)
    assert "limited" not in litmus("init", "gate", "--from", "log.json").err
