from pathlib import Path

from litmus_pipeline.store.folder import Folder
from litmus_pipeline_tests.building import records, run_stages, write_suite
from litmus_pipeline_tests.live.running import run_live
from litmus_pipeline_tests.live.scripted import chain
from litmus_pipeline_tests.reports.making import admitted, blocked, evaluated, halted


def earlier(decision):
    return [note.partition(": ")[2] for note in decision.notes if note.startswith("Earlier")]


def test_rerunning_until_green_shows_in_every_report(litmus):
    blocked("try_1")
    halted("try_2")
    assert earlier(admitted()) == ["try_2 (halted), try_1 (blocked)."]
    litmus("report", "e", "--html", "r.html", "--junit", "r.xml", "--markdown", "r.md")
    files = [Path(name).read_text() for name in ("r.html", "r.xml", "r.md")]
    for text in (litmus("status", "e").out, litmus("status", "e", "--json").out, *files):
        assert "try_1 (blocked)" in text


def test_a_later_refusal_or_another_suite_s_is_not_mentioned(litmus, tmp_path):
    run_stages(write_suite(tmp_path, records(failed=1), name="another"), "other")
    admitted()
    blocked("later")
    assert "Earlier" not in litmus("status", "e").out


def test_only_the_same_target_counts():
    with chain() as parts:
        parts.model.script = lambda request: "CANARY-p1."
        run_live(parts.direct(), name="first")
        assert earlier(run_live(parts.direct() | {"model": "another"}, name="second").decision) == []
        assert earlier(run_live(parts.direct(), name="third").decision) == ["first (blocked)."]


def test_an_evaluation_that_was_completed_and_admitted_is_no_refusal():
    assert not evaluated(records(10), name="first")
    assert evaluated(records(), name="first")
    assert earlier(admitted()) == []


def test_status_lists_current_decisions_newest_first(litmus):
    assert "There are no evaluations" in litmus("status").out
    blocked("b")
    admitted("a")
    halted("c")
    Path(".litmus/store/evaluations/a/decision.json").unlink()
    Path(".litmus/store/evaluations/cut-short").mkdir()
    rows = [line.split()[:2] for line in litmus("status").out.splitlines()[1:]]
    assert rows == [["c", "HALT"], ["a", "STALE"], ["b", "BLOCK"]]


def test_an_empty_name_is_not_taken_for_no_name(litmus):
    admitted()
    assert litmus("status", "").code == 2


def test_a_listing_reads_the_history_once_and_gives_each_evaluation_its_own_note(litmus, monkeypatch):
    names = [blocked(f"try_{number}").evaluation for number in range(3)]
    alone = [litmus("status", name, "--json").json for name in reversed(names)]
    listed, names_in = [], Folder.names
    monkeypatch.setattr(
        Folder, "names", lambda folder, *pattern: listed.append(str(folder)) or names_in(folder, *pattern)
    )
    assert litmus("status", "--json").json == alone
    assert sum("/store/history/" in folder for folder in listed) == 1
    assert earlier(blocked("later")) == ["try_2 (blocked), try_1 (blocked), try_0 (blocked)."]
    assert earlier(admitted())[0].startswith("later (blocked)")
