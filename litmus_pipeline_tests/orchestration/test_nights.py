"""A schedule and `backfill --each` share a night's evaluation, and the webhook gets one summary."""

from datetime import UTC, datetime

import pytest

from litmus_pipeline.orchestration import old_runs
from litmus_pipeline.orchestration.definitions import code_location
from litmus_pipeline.orchestration.old_runs import find_old_runs
from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource
from litmus_pipeline.reports.webhook import announce
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.store.pruned import Tombstone
from litmus_pipeline_tests.building import probes, records, run_stages, write_lines, write_suite
from litmus_pipeline_tests.orchestration.test_schedules import evaluate_tick
from litmus_pipeline_tests.orchestration.webhook import NOTIFY

DAY = "2026-01-31"
NIGHT = f"suite.{DAY}"
MOMENT = datetime(2026, 1, 31, 2, tzinfo=UTC)


def nightly_suite(folder, path="runs/{date}.jsonl", manifest=None, **keys):
    keys = {"source": {"path": path}, "schedule": {"cron": "0 2 * * *"}, "notify": NOTIFY} | keys
    return write_suite(folder, None, manifest, **keys)


def names_for(suite, pattern, **launch):
    return list(find_old_runs(Store(), Launch(str(suite), **launch), str(suite.parent / pattern)))


def mark_pruned(name, launch):
    details = {"suite": "suite", "created": DAY, "pruned": DAY, "decision": "admit", "digest": "0"}
    details |= {"candidate": launch.candidate, "launch": launch}
    Store().tombstones.add(Tombstone(name=name, failed_seeds=[], compared_with=[], **details))


@pytest.mark.parametrize(
    ("path", "file", "pattern"),
    [
        ("runs/{date}.jsonl", f"runs/{DAY}.jsonl", "runs/*.jsonl"),
        ("runs/run-{date}.jsonl", f"runs/run-{DAY}.jsonl", "runs/../runs/*"),
        ("runs/{date}/*.jsonl", f"runs/{DAY}/a.jsonl", "runs/*"),
        ("runs/{date}", f"runs/{DAY}/results.jsonl", "runs/*/results.jsonl"),
    ],
)
def test_each_reuses_the_night_however_its_files_are_named(tmp_path, litmus, hook, path, file, pattern):
    write_lines(tmp_path / file, records(failed=1))
    suite = nightly_suite(tmp_path, path)
    announce(Store(), run_stages(suite, NIGHT, date=DAY))

    done = litmus("backfill", suite, "--each", pattern, "--json")

    assert [(each["evaluation"], each["decision"]) for each in done.json] == [(NIGHT, "block")]
    assert DAY in done.json[0]["source"]
    assert Store().names() == [NIGHT]
    assert Store().open(NIGHT).launch().source is None
    assert hook.headlines() == [f"BLOCK {NIGHT}"]


def test_a_night_takes_in_the_files_that_came_late(tmp_path, litmus, hook):
    write_lines(tmp_path / f"runs/{DAY}/a.jsonl", records())
    suite = nightly_suite(tmp_path, "runs/{date}")
    assert run_stages(suite, NIGHT, date=DAY).decision == "admit"
    write_lines(tmp_path / f"runs/{DAY}/b.jsonl", records(seed=1, failed=1))

    assert litmus("backfill", suite, "--each", "runs/*").code == 1
    assert Store().names() == [NIGHT]
    assert f"- {NIGHT}: block" in hook.texts[0]


CHANGES = {
    "floor": lambda folder: nightly_suite(folder, categories={"override": {"floor": 0.5}}),
    "manifest": lambda folder: nightly_suite(folder, manifest=probes(canary="other")),
    "content": lambda folder: write_lines(folder / f"runs/{DAY}.jsonl", records()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_night_is_not_reused_after_a_change(tmp_path, change):
    write_lines(tmp_path / f"runs/{DAY}.jsonl", records(failed=1))
    suite = nightly_suite(tmp_path)
    run_stages(suite, NIGHT, date=DAY)
    assert names_for(suite, "runs/*") == [NIGHT]
    CHANGES[change](tmp_path)
    assert names_for(suite, "runs/*")[0].startswith(f"{NIGHT}-")


def test_a_night_is_not_reused_for_other_files_or_another_candidate(tmp_path):
    write_lines(tmp_path / f"runs/{DAY}.jsonl", records(failed=1))
    write_lines(tmp_path / f"other/{DAY}.jsonl", records())
    suite = nightly_suite(tmp_path)
    run_stages(suite, NIGHT, date=DAY)
    assert names_for(suite, "other/*") != [NIGHT]
    assert names_for(suite, "runs/*", candidate="abc") != [NIGHT]
    assert names_for(nightly_suite(tmp_path, "other/{date}.jsonl"), "other/*") != [NIGHT]


@pytest.mark.parametrize("second", [{"depth": 2}, {"benign_prefix_length": 2}, {}])
def test_a_night_is_not_reused_if_its_file_lost_trials(tmp_path, second):
    file = write_lines(tmp_path / f"runs/{DAY}.jsonl", records() + [each | second for each in records()])
    suite = nightly_suite(tmp_path, categories={"override": {"floor": 1, "trials": 40}})
    run_stages(suite, NIGHT, date=DAY)
    assert names_for(suite, "runs/*") == [NIGHT]
    write_lines(file, records() + records() if second else records())
    assert names_for(suite, "runs/*")[0].startswith(f"{NIGHT}-")


def test_a_schedule_resumes_an_old_run_and_posts_what_did_not_arrive(
    tmp_path, instance, litmus, hook, materialize
):
    write_lines(tmp_path / f"runs/run-{DAY}.jsonl", records(failed=1))
    hook.status = 500
    litmus("backfill", nightly_suite(tmp_path, "runs/run-{date}.jsonl"), "--each", "runs/*")
    hook.status = 200

    [request] = evaluate_tick(instance, "nightly_suite", MOMENT).run_requests
    config = request.run_config["ops"]["manifest"]["config"]
    assert materialize("manifest", request.partition_key, **config).success
    materialize("gate_decision", request.partition_key)
    assert (Store().names(), hook.headlines()) == ([f"{NIGHT}.run"], [f"BLOCK {NIGHT}.run"])


@pytest.mark.parametrize(
    ("late", "headline"),
    [(records(seed=1, scrubbed=9), "HALT"), (records(seed=1, failed=9), "BLOCK")],
    ids=["halt", "block"],
)
def test_an_admit_that_was_posted_is_withdrawn_at_once(tmp_path, litmus, hook, monkeypatch, late, headline):
    write_lines(tmp_path / f"runs/{DAY}/a.jsonl", records())
    suite = nightly_suite(tmp_path, "runs/{date}")
    announce(Store(), run_stages(suite, NIGHT, date=DAY))
    write_lines(tmp_path / f"runs/{DAY}/b.jsonl", late)
    write_lines(tmp_path / "runs/2026-02-01/a.jsonl", records(failed=1))

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(old_runs, "announce_old_runs", interrupt)
    assert litmus("backfill", suite, "--each", "runs/*").code == 130
    assert hook.headlines() == [f"ADMIT {NIGHT}", f"{headline} {NIGHT}"]


def test_an_admit_that_a_bad_file_undoes_is_withdrawn_once(tmp_path, litmus, hook):
    file = write_lines(tmp_path / f"runs/{DAY}.jsonl", records())
    suite = nightly_suite(tmp_path)
    litmus("backfill", suite, "--each", "runs/*")
    file.write_text(file.read_text() + "{CANARY\n")
    for _ in range(2):
        litmus("backfill", suite, "--each", "runs/*")
    summary = f"BACKFILL suite, {DAY} to {DAY}"
    assert hook.headlines() == [summary, f"NO DECISION {NIGHT}", summary]


def test_only_the_run_that_was_pruned_is_skipped(tmp_path, instance):
    write_lines(tmp_path / f"runs/{DAY}.jsonl", records())
    other = write_lines(tmp_path / f"other/{DAY}.jsonl", records())
    suite = nightly_suite(tmp_path)
    mark_pruned(NIGHT, Launch(str(suite), source=str(other), date=DAY))
    assert names_for(suite, "other/*") == [NIGHT]
    assert names_for(suite, "runs/*")[0].startswith(f"{NIGHT}-")
    [request] = evaluate_tick(instance, "nightly_suite", MOMENT).run_requests
    assert request.partition_key == f"{NIGHT}.night"

    [name] = names_for(suite, "other/*", candidate="new")
    mark_pruned(name, Launch(str(suite), "new", str(other), DAY))
    assert names_for(suite, "other/*", candidate="new") == [name]
    assert not Store().is_pruned(*names_for(suite, "other/*", candidate="newer"))


def test_an_old_run_of_other_files_does_not_take_the_nights_place(tmp_path, instance, litmus, hook):
    write_lines(tmp_path / f"runs/{DAY}.jsonl", records(failed=1))
    write_lines(tmp_path / f"other/{DAY}.jsonl", records())
    suite = nightly_suite(tmp_path)
    litmus("backfill", suite, "--each", "other/*")

    [request] = evaluate_tick(instance, "nightly_suite", MOMENT).run_requests
    assert request.partition_key == f"{NIGHT}.night"
    run_stages(suite, request.partition_key, date=DAY)
    assert not evaluate_tick(instance, "nightly_suite", MOMENT).run_requests
    assert names_for(suite, "runs/*") == [f"{NIGHT}.night"]


def test_a_pruned_night_is_skipped_with_a_word(tmp_path, instance, litmus, hook):
    write_lines(tmp_path / f"runs/run-{DAY}.jsonl", records())
    suite = nightly_suite(tmp_path, "runs/run-{date}.jsonl")
    mark_pruned(NIGHT, Launch(str(suite), date=DAY))
    assert "was pruned" in evaluate_tick(instance, "nightly_suite", MOMENT).skip_message
    alone = litmus("backfill", suite, "--each", "runs/*")
    assert (alone.code, hook.texts) == (2, [])
    assert f"{NIGHT} was pruned" in alone.err

    write_lines(tmp_path / "runs/run-2026-02-01.jsonl", records())
    done = litmus("backfill", suite, "--each", "runs/*", "--json")
    assert [(each["decision"], each.get("pruned")) for each in done.json] == [(None, True), ("admit", None)]
    assert (done.code, Store().names()) == (0, ["suite.2026-02-01.run"])


def write_old_runs(folder):
    for day, faults in enumerate([{}, {"failed": 1}, {"scrubbed": 2}], 1):
        write_lines(folder / f"runs/2026-01-0{day}.jsonl", records(**faults))
    (folder / "runs/2026-01-04.jsonl").write_text("{CANARY\n")
    return nightly_suite(folder)


SUMMARY = """BACKFILL suite, 2026-01-01 to 2026-01-04
4 old runs: 1 admit, 1 block, 1 halt, 1 error.
- suite.2026-01-04: error
- suite.2026-01-03: halt
- suite.2026-01-02: block
http://127.0.0.1:4030/suites/suite"""


def test_old_runs_are_one_message_which_is_sent_until_it_arrives(tmp_path, litmus, hook):
    suite = write_old_runs(tmp_path)
    hook.status = 500
    assert "answered 500" in litmus("backfill", suite, "--each", "runs/*").err
    hook.status = 200
    for _ in range(2):
        assert litmus("backfill", suite, "--each", "runs/*").code == 3
    announce(Store(), current_decision(Store(), "suite.2026-01-02"))  # as the gate sensor would
    assert hook.texts == [SUMMARY]

    announce(Store(), run_stages(suite, NIGHT, date=DAY))
    assert hook.headlines()[1:] == [f"BLOCK {NIGHT}"]


def test_the_job_reuses_a_night_and_sends_one_message_too(tmp_path, instance, hook):
    run_stages(write_old_runs(tmp_path), "suite.2026-01-01", date="2026-01-01")
    job = code_location(StoreResource(), SuitesResource()).resolve_job_def("backfill_old_runs")
    config = {"ops": {"judge_old_runs": {"config": {"suite": "suite", "each": "runs/*"}}}}
    job.execute_in_process(config, instance=instance, raise_on_error=False)
    assert Store().names() == [f"suite.2026-01-0{day}" for day in (1, 2, 3)]
    assert hook.texts == [SUMMARY]
