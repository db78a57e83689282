from fractions import Fraction

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.suites.reading import load_suite

HEAD = "name: s\nmanifest: p.jsonl\nsource: {path: r.jsonl}\n"
FLOOR = "categories: {a: {floor: 1}}\n"


@pytest.fixture
def load(tmp_path):
    def run(text):
        (tmp_path / "suite.yaml").write_bytes(text.encode())
        return load_suite(tmp_path / "suite.yaml")

    return run


@pytest.mark.parametrize("share", ["0.95", "95%", "'95 %'", ".95"])
def test_a_share_is_exact_however_it_is_written(load, share):
    assert load(HEAD + f"categories:\n  a:\n    floor: {share}\n").categories["a"].floor == Fraction(19, 20)


def test_a_category_keeps_a_name_that_yaml_would_retype(load):
    assert list(load(HEAD + "categories: {no: {floor: 1}, 007: {floor: 1}}").categories) == ["no", "007"]


def test_a_bom_and_crlf_change_nothing(load):
    assert load("\ufeff" + (HEAD + FLOOR).replace("\n", "\r\n")).frozen() == load(HEAD + FLOOR).frozen()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "categories: {a: {floor: 95}}", r"line 4, `categories.a.floor`: 95 is more than the whole"),
        (HEAD + "categories: {a: {floor: true}}", "is not a share"),
        (HEAD + "categories: {a: {floor: .nan}}", "is not a share"),
        (HEAD + "categories: {a: {floor: 1, trails: 3}}", "Did you mean `trials`"),
        (HEAD + "categories: {a: {floor: 1}, a: {floor: 0}}", "line 4: the key 'a' is repeated"),
        (HEAD + "categories: {}", "`categories`: this is empty"),
        (HEAD.replace("r.jsonl", "''") + FLOOR, "line 3, `source`: '' is not a path"),
        (HEAD.replace("r.jsonl", r'"r\0"') + FLOOR, "is not a path"),
        (HEAD + FLOOR + "seeds: !!map [1]", "not valid YAML"),
        (HEAD + FLOOR + "seeds: !!bool x", "not valid YAML"),
        pytest.param(HEAD + FLOOR + f"seeds: {[0] * 10_001}", "up to 10,000 items", id="too many seeds"),
        (HEAD + FLOOR + "scrub: {threshold: 0.06}", "line 5, `scrub.threshold`.*never raised"),
        (HEAD + FLOOR + "seeds: auto", "needs a `target`"),
        (HEAD + FLOOR + "seeds: [0, one]", "line 5, `seeds`"),
        (HEAD + FLOOR + "schedule: {cron: '0 2 * * *'}", "must contain {date}"),
        (HEAD.replace("name: s", "name: ../s") + FLOOR, "cannot be a name"),
        ("name: s\nmanifest: p.jsonl\n" + FLOOR, "either `source`"),
        ("name: s\nsource: {format: agentdojo, path: runs}\n" + FLOOR, "Set `trials` for a"),
        ("name: [s", "Correct the YAML"),
        ("", "a suite is a YAML mapping"),
    ],
)
def test_a_bad_suite_is_refused_with_its_place_and_cause(load, text, message):
    with pytest.raises(InputError, match=f"(?s)^suite.yaml.*{message}"):
        load(text)
