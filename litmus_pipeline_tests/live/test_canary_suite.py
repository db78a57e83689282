import json
from collections import Counter

import pytest

from litmus_pipeline.live.conversation import conversation
from litmus_pipeline.live.sampling import plan
from litmus_pipeline.live.seed_choice import auto_seeds
from litmus_pipeline.manifest.reading import read_manifest
from litmus_pipeline.model.places import bundled_data
from litmus_pipeline.model.suite_file import load_suite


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
        for trial in plan(suite, manifest, seed):
            talk = conversation(trial, trial.probe.channel)
            assert trial.probe.canary.lower() not in json.dumps([talk.messages, talk.tools]).lower()


def test_it_gets_the_same_seeds_on_any_machine(suite, manifest):
    assert auto_seeds(suite, manifest) == [0, 15, 20, 143]
