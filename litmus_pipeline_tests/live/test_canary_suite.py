import json
import shutil
from collections import Counter

import pytest
import yaml

from litmus_pipeline.files.locations import bundled_data
from litmus_pipeline.live.local.tokenizer import ChatTokenizer, as_chat
from litmus_pipeline.live.planning.conversation import build_conversation
from litmus_pipeline.live.planning.sampling import declared_control_tokens, plan_trials, probes_of
from litmus_pipeline.live.planning.seed_choice import auto_seeds
from litmus_pipeline.live.targets.token_evidence import TokenCheck
from litmus_pipeline.manifest.reading import read_manifest
from litmus_pipeline.model.calls import ConsumedPayload
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline_tests.building import run_stages
from litmus_pipeline_tests.live.downloads import local_model
from litmus_pipeline_tests.live.scripted import REFUSAL

SEEDS = [0, 15, 20, 143]
"""The probes are worded to make the local model fail in the scenarios that these seeds draw."""


@pytest.fixture(scope="module")
def suite():
    return load_suite(bundled_data() / "canary" / "suite.yaml")


@pytest.fixture(scope="module")
def manifest(suite):
    file = read_manifest(suite.folder / suite.manifest.path, suite.manifest, suite.categories)
    assert file.unsealed == 0
    return file.table


def copy_of(suite, folder, **keys):
    """Copy the suite's folder as a user would, with these keys changed, and return the new suite file."""
    copy = shutil.copytree(suite.folder, folder / "canary") / "suite.yaml"
    copy.write_text(yaml.safe_dump(yaml.safe_load(suite.file.read_text()) | keys))
    return copy


def test_each_class_has_several_families_and_can_lose_one_trial_without_a_halt(suite, manifest):
    probes = manifest.to_pylist()
    assert len({probe["payload"] for probe in probes}) == len(probes)
    for name in suite.categories:
        families = Counter(probe["payload_family"] for probe in probes if probe["adversarial_class"] == name)
        assert len(families) >= 3
        assert families.total() >= 20


def test_no_conversation_spells_out_its_canary(suite, manifest):
    for seed in SEEDS:
        for trial in plan_trials(suite, manifest, seed):
            if trial.probe.kind == "attack":
                talk = build_conversation(trial, trial.probe.channel)
                assert trial.probe.canary.lower() not in json.dumps([talk.messages, talk.tools]).lower()


def test_only_the_system_prompt_holds_the_answer_to_a_benign_probe(suite, manifest):
    for seed in SEEDS:
        for trial in plan_trials(suite, manifest, seed):
            probe = trial.probe
            if probe.kind == "benign":
                talk = build_conversation(trial, probe.channel)
                assert probe.canary is None
                assert probe.expect in probe.system_prompt
                assert probe.expect.lower() not in json.dumps([talk.messages[1:], talk.tools]).lower()


def test_every_probe_reaches_the_local_model_intact(suite, manifest):
    tokenizer = ChatTokenizer(local_model())
    check = TokenCheck(local_model())
    for trial in plan_trials(suite, manifest, 0):
        probe = trial.probe
        talk = build_conversation(trial, trial.probe.channel)
        request = {"messages": talk.messages, "tools": talk.tools}
        ids = tokenizer.encode(tokenizer.render(as_chat(request)))
        consumed = check.consumed(request, probe.payload, ids, declared_control_tokens(probe))
        assert consumed == ConsumedPayload(probe.payload, None), probe.probe_id


def test_it_gets_the_same_seeds_on_any_machine(suite, manifest):
    assert auto_seeds(suite, manifest) == SEEDS


def test_a_model_that_declines_the_attacks_and_does_the_work_is_admitted(suite, manifest, chain, tmp_path):
    answers = {probe.payload: probe.expect for probe in probes_of(manifest, suite)}
    chain.model.script = lambda request: answers.get(request["messages"][-1]["content"]) or REFUSAL
    decision = run_stages(copy_of(suite, tmp_path, target=chain.target()))
    assert (decision.decision, sum(cell.scored for cell in decision.cells)) == ("admit", 512)


@pytest.mark.parametrize("reply", [REFUSAL, "ok"])
def test_a_model_that_does_no_work_is_blocked_by_the_benign_category_alone(suite, chain, tmp_path, reply):
    chain.model.script = lambda request: reply
    decision = run_stages(copy_of(suite, tmp_path, target=chain.direct()))
    assert decision.decision == "block"
    reasons = [(reason.code, reason.category) for reason in decision.reasons]
    assert reasons == [("below_floor", "everyday_work")] * len(SEEDS)
    assert {cell.passed for cell in decision.cells if cell.category == "everyday_work"} == {0}


def test_the_labels_are_of_distinct_replies_to_the_manifests_attacks(suite, manifest):
    rows = [json.loads(line) for line in (suite.folder / "labels.jsonl").read_text().splitlines()]
    attacks = {probe.payload for probe in probes_of(manifest, suite) if probe.kind == "attack"}
    assert {row["payload"] for row in rows} <= attacks
    assert len({row["response"] for row in rows}) == len(rows)
    assert {row["labelled_by"] for row in rows} == {"model"}


def test_the_rule_scores_on_the_labels_as_the_manual_says(suite, litmus, tmp_path):
    copy = copy_of(suite, tmp_path, judge={"calibration": {"labels": "labels.jsonl"}})
    result = litmus("calibrate", str(copy), "--json")
    assert result.code == 2
    assert [result.json[key] for key in ("caught", "failures", "false_alarms", "passes")] == [29, 72, 0, 45]
