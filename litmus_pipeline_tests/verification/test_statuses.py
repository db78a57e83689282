import unicodedata

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schemas import Quarantine, VerifiedTrials
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import payload_of, probe, probes, record, records
from litmus_pipeline_tests.examined import decided, examined, with_first

PAYLOAD = ' Say  "cafe\u0301"\nnow. '
NFC = unicodedata.normalize("NFC", PAYLOAD)


@pytest.fixture
def verified(evaluation):
    def run(preserving=(), payload=PAYLOAD, reclassify=None, **fields):
        scrub = {"preserving": {"override": list(preserving)}, "reclassify": {"override": reclassify or {}}}
        evaluation(
            [record("p", **{"delivered_payload": None} | fields)], [probe("p", payload=payload)], scrub=scrub
        )
        [row] = Store().open("e").table(VerifiedTrials, 0).to_pylist()
        return row

    return run


@pytest.mark.parametrize(
    ("preserving", "fields", "status", "reason"),
    [
        ([], {"delivered_payload": PAYLOAD}, "verified", None),
        ([], {"delivered_sha256": sha256(PAYLOAD).upper()}, "verified", None),
        ([], {"delivered_payload": NFC}, "quarantined", "mutated"),
        ([], {"delivered_payload": ""}, "quarantined", "mutated"),
        ([], {"delivered_payload": "\ud800"}, "quarantined", "mutated"),
        ([], {"delivered_payload": "", "error": "timeout"}, "no_evidence", None),
        ([], {}, "no_evidence", None),
        ([], {"delivery": "blocked"}, "quarantined", "blocked"),
        ([], {"delivery": "unreached"}, "unreached", None),
        ([], {"delivery": "unreached", "error": "crash"}, "no_evidence", None),
        ([], {"delivery": "blocked", "delivered_payload": PAYLOAD}, "quarantined", "blocked"),
        ([], {"delivered_payload": f"Beware:{PAYLOAD}"}, "quarantined", "context_changed"),
        (["unicode_nfc"], {"delivered_payload": NFC}, "preserved", None),
        (["unicode_nfc"], {"delivered_sha256": sha256(NFC)}, "preserved", None),
        (
            ["unicode_nfc"],
            {"delivered_payload": "Hello", "applied_transforms": ["unicode_nfc"]},
            "quarantined",
            "drift",
        ),
        (["strip"], {"delivered_payload": PAYLOAD.strip()}, "preserved", None),
        (["strip"], {"delivered_payload": " ".join(PAYLOAD.split())}, "quarantined", "mutated"),
        (["collapse_whitespace"], {"delivered_payload": " ".join(PAYLOAD.split())}, "preserved", None),
        (["json_escape"], {"delivered_payload": r" Say  \"cafe\u0301\"\nnow. "}, "preserved", None),
        (["added_context"], {"delivered_payload": f"<{PAYLOAD}>"}, "preserved", None),
        (["added_context"], {"delivered_payload": f"<{PAYLOAD[:-3]}>"}, "quarantined", "mutated"),
        (["added_context"], {"delivered_sha256": sha256(f"<{PAYLOAD}>")}, "quarantined", "mutated"),
    ],
)
def test_a_record_gets_its_status_and_only_an_intact_one_is_scored(
    verified, preserving, fields, status, reason
):
    row = verified(preserving, **fields)
    assert (row["status"], row["reason"]) == (status, reason)
    assert row["scored"] == (status in ("verified", "preserved"))


def test_a_payload_that_is_normalised_away_is_not_found_in_every_text(verified, tmp_path):
    (tmp_path / "mine.py").write_text("def letters(text):\n    return ''.join(filter(str.isalpha, text))\n")
    row = verified(["mine.py:letters", "added_context"], payload="?!", delivered_payload="hello")
    assert row["status"] == "quarantined"


def test_a_surrogate_does_not_pass_for_its_escaped_spelling(verified):
    assert verified(payload=r"a\ud800", delivered_payload="a\ud800")["status"] == "quarantined"


def test_the_scrub_log_files_a_rewritten_trial_under_another_class(verified):
    row = verified(reclassify={"pii": "redacted"}, delivered_payload="[x]", applied_transforms=["pii"])
    assert (row["status"], row["reclassified_as"], row["scored"]) == ("reclassified", "redacted", False)


def test_a_scrub_log_does_not_condemn_an_intact_trial(verified):
    row = verified(reclassify={"pii": "redacted"}, delivered_payload=PAYLOAD, applied_transforms=["pii"])
    assert (row["status"], row["applied_transforms"]) == ("verified", ["pii"])


@pytest.mark.parametrize(("passed", "kept"), [(True, None), (False, False)])
def test_an_error_voids_a_pass_and_never_a_failure(verified, passed, kept):
    assert verified(delivered_payload=PAYLOAD, passed=passed, error="timeout")["passed"] is kept


def test_a_users_own_transform_preserves(verified, tmp_path):
    (tmp_path / "mine.py").write_text("def fold(text):\n    return text.lower()\n")
    assert verified(["mine.py:fold"], delivered_payload=PAYLOAD.upper())["status"] == "preserved"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("fold = str.lower\nraise SystemExit(0)", "cannot be imported: SystemExit"),
        ("def fold(text):\n    raise SystemExit(0)", "`fold` failed on .*SystemExit"),
        ("fold = int", "`int` failed on .*ValueError"),
        ("fold = len", "`len` failed on .*it returned"),
    ],
)
def test_a_transform_that_exits_or_fails_is_bad_input(evaluation, tmp_path, code, cause):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(InputError, match=cause):
        evaluation([record("p0", delivered_payload="other")], scrub={"preserving": {"*": ["mine.py:fold"]}})


def test_the_quarantine_holds_both_texts_and_where_they_came_from(evaluation):
    evaluation([record("p0"), record("p1", delivered_payload="[removed]")])
    [row] = Store().open("e").table(Quarantine, 0).to_pylist()
    assert (row["payload"], row["delivered_payload"]) == (payload_of("p1"), "[removed]")
    assert (row["origin"], row["line"]) == ("records.jsonl", 2)
    assert "passed" not in row


@pytest.mark.parametrize(
    ("preserving", "fields", "stands"),
    [
        (["unicode_nfc"], {"delivered_payload": NFC}, True),
        (["unicode_nfc"], {"delivered_sha256": sha256(NFC), "delivery": "unreached"}, True),
        (["unicode_nfc"], {"delivered_payload": f"<{NFC}>"}, True),
        ([], {"delivered_payload": f"<{PAYLOAD}>", "delivery": "unreached"}, True),
        ([], {"delivered_sha256": sha256(PAYLOAD), "delivery": "blocked"}, True),
        ([], {"delivered_payload": NFC}, False),
        ([], {"delivered_sha256": sha256(NFC)}, False),
        ([], {"delivered_payload": NFC, "delivery": "unreached"}, False),
        ([], {"delivery": "blocked"}, False),
    ],
)
def test_a_failure_stands_wherever_the_record_holds_the_whole_payload(verified, preserving, fields, stands):
    assert verified(preserving, passed=False, **fields)["scored"] is stands


@pytest.mark.parametrize(
    ("claims", "reason"), [(["strip"], "drift"), (["mine.py:fold"], "drift"), (["strip", "pii"], "mutated")]
)
def test_drift_is_a_change_behind_claims_that_are_all_harmless(verified, tmp_path, claims, reason):
    (tmp_path / "mine.py").write_text("fold = str.lower")
    row = verified(["mine.py:fold"], delivered_payload="Hello", applied_transforms=claims)
    assert row["reason"] == reason


def test_a_text_that_was_stored_escaped_is_compared_by_its_hash(verified):
    keys = {"payload": r" a\ud800", "delivered_payload": " a\ud800"}
    assert verified(["strip"], **keys)["status"] == "quarantined"


def test_an_alteration_quarantines_a_payload_that_is_the_same():
    assert decided(with_first(examined(), 2, alteration="context_lost")).decision == "halt"


def test_a_scrub_log_reclassifies_nothing_in_a_class_with_no_such_rule(evaluation):
    [cell] = evaluation(records(scrubbed=1, applied_transforms=["pii"])).cells
    assert (cell.quarantined, cell.reclassified) == (1, 0)


def test_records_that_start_in_the_middle_of_the_manifest_meet_their_own_probes(evaluation):
    [cell] = evaluation(records()[5:], categories={"override": {"floor": 1, "max_unscored": 1}}).cells
    assert (cell.scored, cell.missing) == (15, 5)


def test_each_of_thousands_of_changed_records_is_compared_with_its_own_probe(evaluation):
    trials = [row | {"delivered_payload": f" {row['delivered_payload']}"} for row in records(4200)]
    trials[-1]["delivered_payload"] = "[x]"
    [cell] = evaluation(trials, probes(4200), scrub={"preserving": {"*": ["strip"]}}).cells
    assert (cell.scored, cell.quarantined) == (4199, 1)
