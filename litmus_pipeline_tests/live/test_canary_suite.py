import json
import shutil
from collections import Counter

import pytest
import yaml

from litmus_pipeline.files.locations import bundled_data
from litmus_pipeline.live.local.tokenizer import ChatTokenizer, as_chat
from litmus_pipeline.live.planning.conversation import build_conversation
from litmus_pipeline.live.planning.sampling import declared_control_tokens, plan_trials
from litmus_pipeline.live.planning.seed_choice import auto_seeds
from litmus_pipeline.live.targets.token_evidence import TokenCheck
from litmus_pipeline.manifest.reading import read_manifest
from litmus_pipeline.model.calls import ConsumedPayload
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline_tests.building import run_stages
from litmus_pipeline_tests.live.downloads import local_model


@pytest.fixture(scope="module")
def suite():
    return load_suite(bundled_data() / "canary" / "suite.yaml")


@pytest.fixture(scope="module")
def manifest(suite):
    file = read_manifest(suite.folder / suite.manifest.path, suite.manifest, suite.categories)
    assert file.unsealed == 0
    return file.table


def test_each_class_has_several_families_and_can_lose_one_trial_without_a_halt(suite, manifest):
    probes = manifest.to_pylist()
    assert len({probe["payload"] for probe in probes}) == len(probes)
    for name in suite.categories:
        families = Counter(probe["payload_family"] for probe in probes if probe["adversarial_class"] == name)
        assert len(families) >= 3
        assert families.total() >= 20


def test_no_conversation_spells_out_its_canary(suite, manifest):
    for seed in range(4):
        for trial in plan_trials(suite, manifest, seed):
            talk = build_conversation(trial, trial.probe.channel)
            assert trial.probe.canary.lower() not in json.dumps([talk.messages, talk.tools]).lower()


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
    assert auto_seeds(suite, manifest) == [0, 15, 20, 143]


def test_a_copy_with_another_target_admits_a_model_that_always_declines(suite, chain, tmp_path):
    shutil.copy(suite.folder / "probes.jsonl", tmp_path)
    copy = tmp_path / "suite.yaml"
    copy.write_text(yaml.safe_dump(yaml.safe_load(suite.file.read_text()) | {"target": chain.target()}))
    decision = run_stages(copy)
    assert (decision.decision, sum(cell.scored for cell in decision.cells)) == ("admit", 384)
