import json

import yaml

from litmus_pipeline_tests.live.probes import GRID, probe_row

SUITE = {
    "name": "s",
    "manifest": "probes.jsonl",
    "categories": {"a": {"floor": 1}},
    "scenarios": GRID,
    "target": {"api": "local"},
}


def suite(folder, **keys):
    (folder / "probes.jsonl").write_text("\n".join(json.dumps(probe_row(f"a{n}")) for n in range(3)))
    (folder / "suite.yaml").write_text(yaml.safe_dump(SUITE | keys))
    return "suite.yaml"


def test_it_shows_what_the_suites_seeds_miss_and_a_set_that_misses_nothing(litmus, tmp_path):
    shown = litmus("seeds", suite(tmp_path, seeds=[0]))
    assert shown.code == 0
    assert "The seeds [0], with 3 trials, fall short" in shown.out
    assert ["a", "2", "9", "9"] in [line.split() for line in shown.out.splitlines()]
    assert "depth 1, prefix 3, family plain" in shown.out
    assert "depth 1, prefix 0," not in shown.out

    offered = shown.out.rpartition("[")[2].strip("]\n")
    again = litmus("seeds", "suite.yaml", "--seeds", offered)
    assert "reach the coverage" in again.out
    assert "misses" not in again.out
    assert litmus("seeds", suite(tmp_path, seeds="auto")).out == again.out
    assert not (tmp_path / ".litmus").exists()


def test_it_says_how_many_trials_are_sent_and_what_a_clean_cell_would_show(litmus, tmp_path):
    categories = {"a": {"floor": "90%", "trials": 6, "confidence": "99%"}}
    shown = litmus("seeds", suite(tmp_path, categories=categories), "--seeds", "0-4").out
    assert "A run sends 30 trials, 6 a seed" in shown
    assert "`litmus run` will refuse the suite: too few probes in a." in shown
    # The three probes have one payload, so they count once.
    assert ["a", "1", "1.0%", "99%", "90%", "44"] in [line.split() for line in shown.splitlines()]


def test_a_suite_without_scenarios_is_told_so(litmus, tmp_path):
    assert "has no `scenarios`" in litmus("seeds", suite(tmp_path, scenarios=None)).out


def test_a_recorded_source_has_no_seeds_to_choose(litmus, tmp_path):
    refused = litmus("seeds", suite(tmp_path, target=None, source={"path": "runs.jsonl"}))
    assert (refused.code, refused.out) == (2, "")
    assert "come from a `source`" in refused.err
