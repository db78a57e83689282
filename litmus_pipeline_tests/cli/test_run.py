import subprocess
import sys

import pytest

from litmus_pipeline.cli.terminal import showing_progress
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.section import parse_seeds
from litmus_pipeline_tests.building import payload_of, records, run_stages, write_lines, write_suite


def test_the_starter_suite_admits_and_says_that_it_is_synthetic(litmus, tmp_path):
    assert "synthetic" in litmus("init").out
    run = litmus("run", "suite.yaml", "--name", "first", "--markdown", "r.md")
    assert (tmp_path / "r.md").read_text().startswith("## ADMIT: first")
    assert (run.code, run.out.split()[0]) == (0, "ADMIT")
    assert "role_confusion" in run.out
    assert "dagster" not in run.err.lower()

    (tmp_path / "suite.yaml").write_text("mine")
    assert litmus("init").code == 2
    assert (tmp_path / "suite.yaml").read_text() == "mine"


def test_a_named_run_resumes_with_a_source_from_the_working_folder(litmus, tmp_path):
    suite = write_suite(tmp_path / "suites", records())
    run_stages(suite, "rc", candidate="abc")
    write_lines(tmp_path / "more/1.jsonl", records(seed=1, failed=1))
    run = litmus(
        "run", suite, "--name", "rc", "--candidate", "abc", "--source", "more/*", "--seeds", "2", "--json"
    )
    assert "Resuming" in run.err
    assert (run.code, run.json["provenance"]["candidate"]) == (1, "abc")
    assert [(r["code"], r["seed"]) for r in run.json["reasons"]] == [("missing_seed", 2), ("below_floor", 1)]


def test_each_run_without_a_name_is_a_new_evaluation(litmus, tmp_path):
    suite = write_suite(tmp_path, records(scrubbed=2))
    first, second = litmus("run", suite, "--json"), litmus("run", suite, "--json")
    assert (first.code, second.code) == (3, 3)
    assert first.json["evaluation"] != second.json["evaluation"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "absent.yaml"],
        ["run", "suite.yaml", "--name", "../up"],
        ["run", "suite.yaml", "--name", ""],
        ["run", "suite.yaml", "--source", "absent.jsonl"],
        ["run", "suite.yaml", "--source", ""],
        ["run", "suite.yaml", "--seeds", "one"],
        ["run", "suite.yaml", "--wrong"],
        ["run", "absent.yaml", "--source", "~no-such-user.csv", "--html", "~no-such-user.html"],
        ["init", "--from", "~no-such-user.csv"],
        ["init", "suite.yaml/below"],
        ["status", "absent"],
        ["seal", "absent.csv"],
    ],
    ids=" ".join,
)
def test_bad_usage_exits_2_with_nothing_on_stdout(litmus, tmp_path, arguments):
    write_suite(tmp_path, records())
    run = litmus(*arguments)
    assert (run.code, run.out) == (2, "")
    assert run.err.strip()


def test_a_store_that_cannot_be_written_exits_4(litmus, tmp_path, monkeypatch):
    monkeypatch.setenv("LITMUS_STORE", str(write_suite(tmp_path, records())))
    run = litmus("run", "suite.yaml")
    assert (run.code, run.out) == (4, "")
    assert "The store at" in run.err


def test_an_unsealed_manifest_warns_once_until_it_is_sealed(litmus, tmp_path):
    write_suite(
        tmp_path, records(1), [{"probe_id": "p0", "adversarial_class": "a", "payload": payload_of("p0")}]
    )
    assert litmus("run", "suite.yaml", "--name", "e").err.count("litmus seal probes.jsonl") == 1
    assert "Sealed 1 probe" in litmus("seal", "suite.yaml").out
    again = litmus("run", "suite.yaml", "--name", "e")
    assert (again.code, "litmus seal" in again.err) == (0, False)


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"categories": {"override": {"floor": 1, "max_unscored": 1}}}, "this is a share"),
        ({"scrub": {"reclassify": {"*": {"pii": "redacted"}}}}, "no probe has the class '*'"),
    ],
)
def test_a_key_that_will_not_do_what_it_seems_to_is_pointed_out(evaluation, capsys, keys, warning):
    with showing_progress():
        evaluation(records(), **keys)
    assert warning in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["--help"], ["status", "e"]], ids=" ".join)
def test_help_and_status_never_import_dagster(tmp_path, arguments):
    run_stages(write_suite(tmp_path, records()))
    script = "import sys; sys.modules['dagster'] = None; from litmus_pipeline.cli import main; main()"
    assert subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True).returncode == 0


def test_seeds_are_listed_or_given_as_ranges():
    assert parse_seeds("7, 3-5,-1,4") == [-1, 3, 4, 5, 7]
    for bad in ("5-3", "", "0-99999999999"):
        with pytest.raises(InputError):
            parse_seeds(bad)
