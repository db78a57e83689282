"""The events behind Dagster's pages. test_pages_in_a_browser.py has the pages themselves."""

import asyncio
import re
from collections import Counter

import dagster as dg
import pytest

from litmus_pipeline.definitions import defs
from litmus_pipeline.orchestration import gate_pages
from litmus_pipeline.orchestration.sensors import halt
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.folder import Folder
from litmus_pipeline_tests.building import probes, records, run_stages, write_suite
from litmus_pipeline_tests.live.scripted import Model, canary_probes, served
from litmus_pipeline_tests.orchestration.deployment import SEED_ASSETS

NAME = "suite.e"
GATE = "gate_decision gate_report"
REFUSED = records(prefix="unknown")


def entries(instance, asset, partition=NAME):
    """Return the metadata of each materialization, newest first."""
    found = instance.fetch_materializations(
        dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=[partition]), 100
    )
    return [values_of(record.asset_materialization) for record in found.records]


def values_of(event):
    return {key: value.value for key, value in event.metadata.items()}


def decisions(instance):
    return [entry["decision"] for entry in reversed(entries(instance, "gate_report"))]


def gate_partition(instance):
    """Return what the Partitions tab shows: the last materialization, under the last observation."""
    [observed] = instance.fetch_observations(dg.AssetKey("gate_decision"), 1).records
    return entries(instance, "gate_decision")[0] | values_of(observed.asset_observation)


def numbers_in(entry):
    return {key: value for key, value in entry.items() if isinstance(value, int | float)}


@pytest.fixture
def admitted(tmp_path, materialize):
    run_stages(write_suite(tmp_path, records()), NAME)
    assert materialize(GATE, NAME).success


def test_gate_decision_never_holds_an_admit_or_a_rate_since_its_overview_would_keep_them(admitted, instance):
    [gate] = entries(instance, "gate_decision")
    assert list(gate) == ["evaluation", "gate", "viewer"]
    assert re.match(r"Was open at \d{4}-\d\d-\d\d [\d:]{8} UTC, on the evidence of that time", gate["gate"])
    [report] = entries(instance, "gate_report")
    assert list(report)[:4] == ["evaluation", "viewer", "as_of", "decision"]
    assert report["report"].startswith(f"As of {report['as_of']}\n\n## ADMIT")


@pytest.mark.parametrize(
    ("asset", "seed", "config", "source"),
    [
        pytest.param("manifest", None, {"seeds": "1"}, None, id="an added seed"),
        pytest.param("manifest", None, {}, records(failed=1), id="a changed source"),
        pytest.param("delivered_payloads", 0, {}, records(failed=1), id="one seed's delivery alone"),
        pytest.param("delivered_payloads", 0, {}, records() + records(seed=1), id="another seed's trials"),
        pytest.param("manifest", None, {}, REFUSED, id="a source that fails the step"),
    ],
)
def test_the_step_that_voids_an_admit_withdraws_it(
    admitted, tmp_path, materialize, instance, asset, seed, config, source
):
    if source:
        write_suite(tmp_path, source)
    assert materialize(asset, NAME, seed, **config).success == (source is not REFUSED)

    assert current_decision(Store(), NAME).decision == "stale"
    assert decisions(instance) == ["admit", "stale"]
    report = entries(instance, "gate_report")[0]
    assert (numbers_in(report), "pass_rates" in report) == ({}, False)
    assert re.match(r"Closed at .* STALE: ", gate_partition(instance)["gate"])
    assert len(entries(instance, "gate_decision")) == 1  # another would set off a deploy
    assert instance.get_runs(dg.RunsFilter(tags={"litmus/decision": "admit"})) == []


def test_steps_that_add_nothing_leave_the_admit_and_work_out_no_decision(
    admitted, materialize, instance, monkeypatch
):
    assessed = []
    monkeypatch.setattr(gate_pages, "current_decision", lambda *arguments: assessed.append(arguments))
    assert materialize("manifest", NAME).success
    for seed in (0, 7):  # the source has no trial of the second
        assert materialize(" ".join(SEED_ASSETS), NAME, seed).success
    assert (decisions(instance), assessed) == (["admit"], [])


def test_an_admit_comes_back_when_its_source_is_mended(admitted, tmp_path, materialize, instance):
    write_suite(tmp_path, REFUSED)
    assert not materialize("manifest", NAME).success
    write_suite(tmp_path, records())
    assert materialize("manifest", NAME).success
    assert decisions(instance) == ["admit", "stale", "admit"]
    assert gate_partition(instance)["gate"].startswith("Was open")


def test_a_live_seed_that_is_run_alone_withdraws_the_admit_while_it_runs(tmp_path, materialize, instance):
    shown_meanwhile = []

    async def wait_for_the_withdrawal(request):
        for _ in range(600):
            if decisions(instance)[-1] != "admit":
                break
            await asyncio.sleep(0.1)
        shown_meanwhile.append(decisions(instance)[-1])

    with served(Model()) as model:
        target = {"api": "openai", "url": model.url, "model": "m", "direct": True}
        run_stages(write_suite(tmp_path, None, canary_probes(1), target=target), NAME)
        assert materialize(GATE, NAME).success
        model.script = wait_for_the_withdrawal
        assert materialize("delivered_payloads", NAME, 1).success
    assert shown_meanwhile == ["stale"]


def test_a_seed_that_joins_while_the_gate_reports_withdraws_its_admit(
    tmp_path, materialize, instance, monkeypatch
):
    run_stages(write_suite(tmp_path, records()), NAME)
    monkeypatch.setattr(
        "litmus_pipeline.orchestration.assets.announce", lambda store, _: store.open(NAME).add_seeds([1])
    )
    materialize(GATE, NAME)
    assert decisions(instance) == ["admit", "stale"]


def test_the_report_follows_a_gate_that_is_run_without_it(admitted, materialize, instance):
    Store().open(NAME).add_seeds([1])
    assert not materialize("gate_decision", NAME).success
    assert decisions(instance) == ["admit", "block"]


def test_the_rates_that_an_earlier_release_put_on_the_gate_are_hidden(tmp_path, materialize, instance):
    run_stages(write_suite(tmp_path, records()), NAME)
    old = {"decision": "admit", "pass_rates": "20/20"}
    instance.report_runless_asset_event(dg.AssetMaterialization("gate_decision", None, old, NAME))
    materialize("manifest", NAME, seeds="1")
    assert [gate_partition(instance)[key] for key in old] == ["See gate_report."] * 2


def test_a_block_leads_with_its_worst_cell_and_does_not_read_as_a_crash(tmp_path, materialize, instance):
    trials = [row for seed, failed in enumerate([1, 2, 0, 1, 9]) for row in records(seed=seed, failed=failed)]
    run_stages(write_suite(tmp_path, trials), NAME)
    gate = materialize(GATE, NAME)

    [report] = entries(instance, "gate_report")
    assert re.findall(r"Seed (\d)", report["reasons"]) == ["4", "1", "0"]
    assert "11/20" in report["pass_rates"]
    failure = gate.get_step_failure_events()[0].step_failure_data.user_failure_data
    assert failure.description.startswith("BLOCK: Seed 4, override: 11 of 20 passed")
    assert "not a crash" in failure.description
    assert instance.get_run_by_id(gate.run_id).tags["litmus/cause"].startswith("Seed 4, override: 11 of 20")
    assert entries(instance, "gate_decision") == []


def test_each_suite_has_its_own_plot_of_a_category_with_its_blocked_nights(tmp_path, materialize, instance):
    manifest = probes() + probes(prefix="q", adversarial_class="leak")
    for name, failed in [("a.1", 0), ("b.1", 10), ("a.2", 5)]:
        trials = (
            records() + records(prefix="q") + records(seed=1, failed=failed) + records(seed=1, prefix="q")
        )
        run_stages(write_suite(tmp_path / name, trials, manifest, name=name[0]), name)
        materialize(GATE, name)

    plotted = [numbers_in(entries(instance, "gate_report", name)[0]) for name in ("a.1", "b.1", "a.2")]
    assert plotted == [
        {f"{suite}: worst rate of override": rate, f"{suite}: worst rate of leak": 1}
        | {f"{suite}: worst_scrub_rate": 0}
        for suite, rate in [("a", 1), ("b", 0.5), ("a", 0.75)]
    ]


def test_the_seed_that_halts_shows_the_halt_its_check_and_its_quarantine(
    admitted, tmp_path, materialize, instance
):
    write_suite(tmp_path, records() + records(seed=1, scrubbed=3))
    seed = materialize(" ".join(SEED_ASSETS), NAME, 1)

    assert decisions(instance) == ["admit", "stale", "halt"]
    report = entries(instance, "gate_report")[0]
    assert (numbers_in(report), "pass_rates" in report) == ({"suite: worst_scrub_rate": 0.15}, False)
    cause = "HALT: Seed 1, class override: 3 of 20"
    assert cause in gate_partition(instance)["gate"]
    assert seed.get_step_failure_events()[0].step_failure_data.user_failure_data.description.startswith(cause)
    [check] = seed.get_asset_check_evaluations()
    assert check.description.startswith(f"suite.e, seed 1: {cause}")
    assert entries(instance, "quarantine", "suite.e|1") == [{"dagster/row_count": 3}]


def test_a_check_that_passes_names_its_evaluation_too(admitted, materialize):
    [check] = materialize("verified_trials", NAME, 0).get_asset_check_evaluations()
    assert (check.passed, check.description) == (True, "suite.e, seed 0: within the threshold.")
    assert values_of(check)["evaluation"] == NAME


def test_a_class_name_stays_text_in_the_checks_description_which_is_markdown(tmp_path, materialize):
    write_suite(tmp_path, records(scrubbed=2), probes(adversarial_class="![x](y)"))
    materialize("manifest", NAME)
    [check] = materialize(" ".join(SEED_ASSETS), NAME, 0).get_asset_check_evaluations()
    assert r"class !\[x\](y): 2 of 20" in check.description


def test_a_tick_of_the_halt_sensor_does_as_much_for_many_seeds_as_for_few(tmp_path, instance, monkeypatch):
    def work_of_a_tick(name, seeds):
        run_stages(write_suite(tmp_path, records(scrubbed=2)), name, seeds=range(seeds))
        for seed in range(1, 6):
            tags = {"dagster/partition": f"{name}|{seed}"}
            instance.add_run(dg.DagsterRun("run_seed", status=dg.DagsterRunStatus.STARTED, tags=tags))
        calls = Counter()

        def counted(method):
            original = getattr(Folder, method)
            return lambda *arguments: (calls.update([method]), original(*arguments))[1]

        with monkeypatch.context() as patch:
            patch.setattr(halt, "MOST_CANCELLED", 3)
            patch.setattr(instance.run_coordinator, "cancel_run", lambda _: calls.update(["cancel"]))
            for method in ("names", "read"):
                patch.setattr(Folder, method, counted(method))
            with dg.build_sensor_context(instance, resources=defs.resources) as context:
                assert not defs.resolve_sensor_def("halt_sensor").evaluate_tick(context).asset_events
        for run in instance.get_runs():
            instance.delete_run(run.run_id)
        return calls

    few = work_of_a_tick("few", 6)
    assert few["cancel"] == 3
    assert 0 < few["names"] + few["read"] < 15
    assert work_of_a_tick("many", 300) == few
