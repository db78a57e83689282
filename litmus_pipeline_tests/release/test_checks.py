"""`litmus status` with checks, and `require_admit`."""

import shutil
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from litmus_pipeline import CoverageGateError, require_admit
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.stages import intake
from litmus_pipeline.stages.manifest import start_evaluation
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline_tests.building import codes, probes, records, run_stages, write_suite
from litmus_pipeline_tests.live.scripted import canary_probes
from litmus_pipeline_tests.support import PROJECT

EVERY_CHECK = {"suite": "suite.yaml", "candidate": "c1", "artifact": "model.bin", "max_age": "1h"}
REJUDGE = {"origin": "e", "rejudge": True, "artifact": None}


def refusal(name="e", **checks):
    with pytest.raises(CoverageGateError) as refused:
        require_admit(name, **checks)
    assert not refused.value.decision
    return str(refused.value)


def options(checks):
    return [each for name, value in checks.items() for each in (f"--{name.replace('_', '-')}", value)]


def test_the_admit_that_was_asked_for_passes_wherever_its_suite_is(build, litmus):
    build()
    assert litmus("status", "e", *options(EVERY_CHECK), "--require", "arrived").code == 0
    Path("moved").mkdir()
    for name in ("suite.yaml", "probes.jsonl"):
        shutil.move(name, "moved")
    moved = {"suite": Path("moved/suite.yaml"), "max_age": timedelta(hours=1)}
    assert require_admit("e", **EVERY_CHECK | moved).evaluation == "e"


@pytest.mark.parametrize(
    ("check", "difference"),
    [
        ({"candidate": "c2"}, "the candidate 'c1', and not of 'c2'"),
        ({"artifact": "suite.yaml"}, "is of the artifact sha256:"),
        ({"max_age": "0s"}, "oldest evidence"),
        ({"require": "arrived, potency,artifact"}, "required: potency, artifact."),
    ],
)
def test_each_difference_is_named_and_the_stored_admit_stays(build, litmus, check, difference):
    build()
    shown = litmus("status", "e", "--json", *options(EVERY_CHECK | check))
    [reason] = shown.json["reasons"]
    assert (shown.code, shown.json["decision"], reason["code"]) == (1, "block", "mismatch")
    assert difference in reason["message"] == refusal(**EVERY_CHECK | check)
    assert litmus("status", "e").code == 0


def test_a_source_that_cannot_show_its_artifact_is_told_what_can(build, litmus):
    build()
    shown = " ".join(litmus("status", "e", "--require", "artifact").out.split())
    assert "Only a suite with a `target` can meet `--require artifact`." in shown


def test_a_suite_without_its_environment_is_bad_input(build):
    build()
    target = {"api": "python", "function": "agent.py:run", "witness": "http://127.0.0.1:4010"}
    with pytest.raises(InputError, match=r"world\.py"):
        require_admit("e", suite=write_suite(Path.cwd(), target=target, environment="world.py"))


def test_an_admit_with_no_candidate_or_artifact_is_of_none(build):
    build(launch={"candidate": None, "artifact": None})
    assert "no named candidate" in refusal(candidate="None")
    assert "no artifact" in refusal(artifact="model.bin")


def test_no_repeated_option_is_dropped(build, litmus):
    build()
    for name, value in EVERY_CHECK.items():
        assert litmus("status", "e", *options({name: "other"}), *options({name: value})).code == 2
    assert litmus("status", "e", "--require", "potency", "--require", "arrived").code == 1


@pytest.mark.parametrize(
    "check",
    [
        *({name: blank} for name in (*EVERY_CHECK, "require") for blank in ("", " ")),
        {"require": "potancy"},
        {"require": "arrived,"},
        {"max_age": "7"},
        {"max_age": "-1d"},
        {"suite": "gone.yaml"},
    ],
)
def test_a_value_that_would_check_nothing_is_bad_input(build, litmus, check):
    build()
    assert litmus("status", "e", *options(check)).code == 2
    with pytest.raises(InputError):
        require_admit("e", **check)


@pytest.mark.parametrize("name", [[], [""], ["other"]])
def test_checks_need_an_evaluation(build, litmus, name):
    build()
    assert litmus("status", *name, "--candidate", "c1").code == 2


@pytest.mark.parametrize(("trials", "code"), [(records(failed=1), 1), (records(scrubbed=2), 3)])
def test_a_block_or_halt_keeps_its_own_reasons(build, litmus, trials, code):
    decision = build(trials)
    assert litmus("status", "e", *options(EVERY_CHECK)).code == code
    assert refusal(**EVERY_CHECK) == refusal() == decision.reasons[0].message


def test_an_admit_that_has_gained_a_seed_is_refused(build):
    build()
    Store().open("e").add_seeds([1])
    assert "has changed" in refusal(**EVERY_CHECK)


def test_require_admit_asks_the_store_that_it_is_given(build, monkeypatch):
    build()
    monkeypatch.setenv("LITMUS_STORE", "other")
    build(records(failed=1))
    assert "19 of 20" in refusal()
    assert require_admit("e", store=Path(".litmus/store"))


def test_a_blocked_build_that_is_rejudged_with_no_floor_is_not_under_the_policy(build, litmus):
    build(records(failed=5))
    shutil.copy("suite.yaml", "agreed.yaml")
    assert build(records(failed=5), name="lax", launch=REJUDGE, categories={"override": {"floor": 0}})
    assert "the key `categories`" in refusal("lax", **EVERY_CHECK | {"suite": "agreed.yaml"})
    assert "Give `--suite`" in litmus("status", "lax", "--candidate", "c1").err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda build: build(records() + records(seed=1, scrubbed=2)), "e has gained trials"),
        (lambda build: shutil.rmtree(".litmus/store/evaluations/e"), "is gone"),
        (lambda build: Path(".litmus/store/evaluations/e/evaluation.json").write_text("{}"), "is damaged"),
    ],
)
def test_a_rejudge_satisfies_no_check_once_any_of_its_origins_has_changed(build, change, cause):
    build()
    build(name="second", launch=REJUDGE)
    build(name="third", launch=REJUDGE | {"origin": "second"})
    assert require_admit("third", **EVERY_CHECK)
    change(build)
    assert cause in refusal("second", **EVERY_CHECK)
    assert cause in refusal("third", **EVERY_CHECK)


@pytest.mark.parametrize(
    ("then", "now", "part"),
    [
        ({}, {"rows": probes(note="new")}, "manifest"),
        ({}, {"manifest": None}, "manifest"),
        ({"scrub": {"preserving": {"*": ["tidy.py:tidy"]}}}, {}, "`scrub.preserving`"),
        ({"scrub": {"preserving": {"*": ["tidy.py:tidy"]}}}, None, "transform tidy.py:tidy"),
    ],
)
def test_a_rejudge_that_changes_what_its_trials_ran_with_satisfies_no_check(build, then, now, part):
    categories = {"override": {"floor": 1, "trials": 20}}
    Path("tidy.py").write_text("def tidy(text):\n    return text.strip()\n")
    build(categories=categories, **then)
    Path("tidy.py").write_text("def tidy(text):\n    return text\n")
    assert build(name="again", launch=REJUDGE, categories=categories, **then if now is None else now)
    assert f"ran with another {part}." in refusal("again", suite="suite.yaml")


@pytest.mark.parametrize(
    "more", [{"*": ["strip"], "override": ["unicode_nfc"]}, {"override": ["identity", "strip"]}]
)
def test_a_rejudge_may_add_transforms(build, more):
    build(scrub={"preserving": {"override": ["strip"]}})
    build(name="again", launch=REJUDGE, scrub={"preserving": more})
    assert require_admit("again", **EVERY_CHECK)


def test_a_rejudge_satisfies_no_check_while_its_origin_is_unfinished(build):
    build()
    build(name="again", launch=REJUDGE)
    Store().open("e").intake.begin()
    assert "e is still running, or was cut short" in refusal("again", **EVERY_CHECK)
    build()
    assert require_admit("again", **EVERY_CHECK)


def test_a_resumed_rejudge_requires_the_seeds_that_its_origin_has_gained(build):
    build()
    assert build(name="again", launch=REJUDGE)
    Store().open("e").add_seeds([1])
    assert codes(build(name="again", launch=REJUDGE)) == ["missing_seed"]


class TestRejudgeOfLiveTrials:
    @pytest.fixture
    def rejudge(self, chain):
        """Runs a suite with the first keys, and has its trials admitted under the second, as `again`."""

        def run(then, now):
            run_stages(write_suite(Path.cwd(), None, canary_probes(4), target=chain.target(), **then))
            suite = write_suite(Path.cwd(), None, canary_probes(4), target=chain.target(), **now)
            assert run_stages(suite, "again", **REJUDGE)

        return run

    @pytest.mark.parametrize(
        ("then", "now"),
        [
            ({}, {"scenarios": {"depth": [1, 9], "coverage": "50%"}}),
            ({}, {"scenarios": {"benign_prefix_length": [0, 9], "coverage": "50%"}}),
            (
                {"categories": {"override": {"floor": 1, "trials": 3}}},
                {"categories": {"override": {"floor": 1, "trials": 4, "max_unscored": "25%"}}},
            ),
        ],
    )
    def test_trials_of_another_plan_satisfy_no_check(self, rejudge, then, now):
        rejudge(then, now)
        assert "another `scenarios` or `trials`" in refusal("again", suite="suite.yaml")

    def test_the_same_plan_may_be_spelled_out(self, rejudge):
        categories = {"override": {"floor": 1, "trials": 4}}
        rejudge(
            {}, {"seeds": "auto", "scenarios": {"depth": [1], "coverage": "50%"}, "categories": categories}
        )
        assert require_admit("again", suite="suite.yaml")

    def test_other_seeds_do_not_stand_for_seeds_auto(self, rejudge):
        rejudge({"seeds": [7]}, {"seeds": "auto"})
        assert "that e did not run: 0." in refusal("again", suite="suite.yaml")


@pytest.mark.parametrize(
    ("rows", "part"),
    [
        (probes(21), "payload"),
        (probes(canary="OTHER"), "canary"),
        (probes(system_prompt="Be strict."), "system_prompt"),
        (probes(own_column="x"), "extra"),
    ],
)
def test_every_column_of_the_manifest_is_policy(build, rows, part):
    build()
    write_suite(Path.cwd(), records(), rows)
    assert f"the manifest's `{part}`" in refusal(suite="suite.yaml")


def test_a_run_without_the_manifest_is_not_under_a_suite_that_has_one(build):
    rows = [row | {"adversarial_class": "override", "payload": row["delivered_payload"]} for row in records()]
    categories = {"override": {"floor": 1, "trials": 20}}
    assert build(rows, manifest=None, categories=categories)
    assert require_admit("e", suite="suite.yaml")
    write_suite(Path.cwd(), rows, categories=categories)
    assert "the manifest's" in refusal(suite="suite.yaml")


def test_a_run_with_no_baseline_is_not_under_a_suite_that_has_one(build):
    build(baseline="last_admitted", launch={"no_baseline": True})
    assert "the key `baseline`" in refusal(suite="suite.yaml")
    build(baseline="last_admitted", name="second")
    assert require_admit("second", suite="suite.yaml", require=["regression"])


class TestFiles:
    FILES = {
        "judge.py": "import words\ndef safe(trial):\n    return words.SAFE\n",
        "words.py": "SAFE = True\n",
        "tidy.py": "def tidy(text):\n    return text.strip()\n",
    }

    @pytest.fixture
    def suite(self, chain):
        for name, text in self.FILES.items():
            Path(name).write_text(text)
        keys = {"judge": {"function": "judge.py:safe"}, "scrub": {"preserving": {"*": ["tidy.py:tidy"]}}}
        return write_suite(Path.cwd(), None, canary_probes(2), target=chain.target(), **keys)

    @pytest.mark.parametrize("name", FILES)
    def test_the_code_of_judges_and_transforms_is_policy(self, suite, name):
        run_stages(suite)
        assert require_admit("e", suite=suite)
        Path(name).write_text(self.FILES[name] + "# edited\n")
        part = "what judge.py:safe imports" if name == "words.py" else name
        assert f"What differs: {part}" in refusal(suite=suite)

    def test_a_package_is_checked_without_running_it_and_a_builds_copy_of_it_is_ignored(
        self, chain, monkeypatch
    ):
        for folder in ("src", "build"):
            Path(folder, "shop").mkdir(parents=True)
            Path(folder, "shop/__init__.py").write_text("SAFE = True\n")
        Path("graders").mkdir()
        Path("graders/__init__.py").write_text(
            "import os\nos.environ['GRADER_KEY']\n"
            "def safe(trial):\n    return True\ndef other():\n    import shop\n"
        )
        monkeypatch.setenv("GRADER_KEY", "dummy")
        judge = {"function": "graders:safe"}
        run_stages(write_suite(Path.cwd(), None, canary_probes(1), target=chain.target(), judge=judge))
        monkeypatch.delenv("GRADER_KEY")
        sys.modules.pop("graders")
        shutil.rmtree("build")
        assert require_admit("e", suite="suite.yaml")

    def test_a_function_grades_again_a_probe_whose_own_columns_have_changed(self, chain):
        Path("judge.py").write_text("def safe(trial):\n    return trial.probe['secret'] == 'typo'\n")
        keys = {"target": chain.target(), "judge": {"function": "judge.py:safe"}}
        assert run_stages(write_suite(Path.cwd(), None, canary_probes(1, secret="typo"), **keys))
        suite = write_suite(Path.cwd(), None, canary_probes(1, secret="mended"), **keys)
        assert codes(run_stages(suite, "again", **REJUDGE)) == ["below_floor"]

    def test_a_rejudge_is_not_resumed_with_other_imports(self, suite):
        run_stages(suite)
        run_stages(suite, "again", **REJUDGE)
        Path("words.py").write_text("SAFE = 1 == 1\n")
        with pytest.raises(InputError, match="imports has changed"):
            run_stages(suite, "again")

    def test_a_rejudge_without_the_judges_file_does_not_vouch_for_its_imports(self, suite):
        run_stages(suite)
        Path("judge.py").rename("away")
        assert run_stages(suite, "second", **REJUDGE)
        Path("away").rename("judge.py")
        Path("words.py").write_text("SAFE = False\n")
        assert codes(run_stages(suite, "third", **REJUDGE | {"origin": "second"})) == ["below_floor"]

    def test_a_suite_whose_judge_is_gone_cannot_be_checked(self, suite):
        run_stages(suite)
        Path("judge.py").unlink()
        with pytest.raises(InputError, match="cannot be imported"):
            require_admit("e", suite=suite)

    @pytest.mark.parametrize(
        ("name", "lax"), [("words.py", "SAFE = True\n"), ("judge.py", "def safe(trial):\n    return True\n")]
    )
    def test_a_judge_that_was_swapped_in_after_the_freeze_satisfies_no_check(self, suite, name, lax):
        Path("words.py").write_text("SAFE = False\n")
        agreed = Path(name).read_text()
        start_evaluation(Store(), "e", Launch(str(suite)))
        Path(name).write_text(lax)
        assert run_stages(suite)
        Path(name).write_text(agreed)
        assert "was edited after" in refusal(suite=suite)
        assert "below_floor" in codes(run_stages(suite, "again", **REJUDGE))


class TestAge:
    LONG_AGO = datetime.now(UTC) - timedelta(days=30)

    @pytest.fixture
    def logged_at(self, monkeypatch):
        """Has the source say when its trials ran, as a tool's log does."""

        def say(moment):
            locate = intake.locate_source

            def with_time(*arguments):
                reader, fingerprint = locate(*arguments)
                summary = reader.summary
                reader.summary = lambda: replace(summary(), tested=moment.isoformat())
                return reader, fingerprint

            monkeypatch.setattr(intake, "locate_source", with_time)

        return say

    def test_an_old_log_that_a_resumed_run_adds_makes_the_admit_old(self, build, logged_at):
        build()
        assert require_admit("e", max_age="7d")
        logged_at(self.LONG_AGO)
        decision = build(records() + records(seed=1))
        assert decision.provenance.date == self.LONG_AGO.isoformat()
        assert f"{self.LONG_AGO:%Y-%m-%d}" in refusal(max_age="7d")
        assert require_admit("e", max_age="5w")

    def test_a_log_from_the_future_is_as_old_as_its_intake(self, build, logged_at):
        logged_at(datetime.now(UTC) + timedelta(days=30))
        build()
        assert "oldest evidence" in refusal(max_age="0s")

    def test_an_old_night_is_old_and_so_is_its_rejudge(self, build):
        build(launch={"date": f"{self.LONG_AGO:%Y-%m-%d}"})
        build(name="again", launch=REJUDGE)
        assert refusal(max_age="7d") == refusal("again", max_age="7d")


def test_trials_of_format_1_satisfy_no_check_even_when_judged_again(tmp_path, monkeypatch):
    shutil.copytree(PROJECT / "litmus_pipeline_tests/store/format-1", tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("LITMUS_STORE", "store")
    suite = Path("admitted/suite.yaml")
    run_stages(suite, "again", origin="admitted", rejudge=True, candidate="4be64c3")
    for name in ("admitted", "again"):
        assert require_admit(name)
        for check in (
            {"suite": suite},
            {"candidate": "4be64c3"},
            {"max_age": "9999w"},
            {"require": "arrived"},
        ):
            assert "format 1" in refusal(name, **check)
