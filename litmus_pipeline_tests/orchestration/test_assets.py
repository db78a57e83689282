"""No choice of assets, in any order, gets round the store."""

from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import codes, records, run_stages, write_suite
from litmus_pipeline_tests.orchestration.deployment import SEED_ASSETS


def failure_of(result):
    assert not result.success
    assert not result.get_asset_materialization_events()
    return result.get_step_failure_events()[0].step_failure_data.user_failure_data


def status():
    return current_decision(Store(), "suite.e")


def test_a_breach_fails_the_check_and_nothing_downstream_can_be_materialized_alone(tmp_path, materialize):
    write_suite(tmp_path, records(scrubbed=2))
    assert materialize("manifest", "suite.e").success

    seed = materialize(" ".join(SEED_ASSETS), "suite.e", 0)
    [check] = seed.get_asset_check_evaluations()
    assert not check.passed
    shown = {key: check.metadata[key].value for key in ("worst_class", "worst_scrub_rate", "threshold")}
    assert shown == {"worst_class": "override", "worst_scrub_rate": 0.1, "threshold": 0.05}
    assert not seed.is_node_success("cells")

    write_suite(tmp_path, records())
    assert "halted for good" in failure_of(materialize("delivered_payloads", "suite.e", 0)).description
    assert "halted for good" in failure_of(materialize("cells", "suite.e", 0)).description
    assert failure_of(materialize("gate_decision", "suite.e")).description.startswith("HALT")
    assert (status().decision, status().cells) == ("halt", [])


def test_scrubbed_data_delivered_after_an_admit_is_never_admitted(tmp_path, materialize):
    assert run_stages(write_suite(tmp_path, records()), "suite.e")
    write_suite(tmp_path, records(scrubbed=2))

    assert materialize("delivered_payloads", "suite.e", 0).success
    assert status().decision == "stale"
    assert failure_of(materialize("gate_decision", "suite.e")).description.startswith("BLOCK")
    assert "older than the evidence" in failure_of(materialize("cells", "suite.e", 0)).description
    assert failure_of(materialize("gate_decision", "suite.e")).description.startswith("BLOCK")
    assert codes(status()) == ["incomplete"]

    assert not materialize("verified_trials", "suite.e", 0).success
    assert status().decision == "halt"


def test_the_launchpad_adds_seeds_and_keeps_the_candidate(tmp_path, materialize, instance):
    run_stages(write_suite(tmp_path, records()), "made-elsewhere", candidate="abc")
    assert materialize("manifest", "made-elsewhere", seeds="3-4").success
    assert Store().open("made-elsewhere").seeds() == [0, 3, 4]
    assert instance.get_dynamic_partitions("seed") == ["0", "3", "4"]


def test_keys_typed_in_the_ui_are_checked(tmp_path, materialize):
    write_suite(tmp_path, records())
    assert "cannot be a name" in failure_of(materialize("manifest", "../suite.e")).description
    assert "Did you mean `suite`?" in failure_of(materialize("manifest", "suit.e")).description
    assert "cannot be a seed" in failure_of(materialize("cells", "suite.e", "07")).description
    assert "`manifest` first" in failure_of(materialize("cells", "suite.e", 0)).description
    assert Store().names() == []
