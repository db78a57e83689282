import io
import os
import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from litmus_pipeline import Cell, CoverageGateError, SeedResult, gate
from litmus_pipeline.model.decision import CellCount, Decision, Reason, ScrubCount
from litmus_pipeline.model.text import printable
from litmus_pipeline.reports.blocks import Bullets, Paragraph, Table, table_row
from litmus_pipeline.reports.html_page import html_page
from litmus_pipeline.reports.markdown import (
    as_markdown,
    decision_markdown,
    pass_rates_markdown,
    scrub_markdown,
)
from litmus_pipeline.reports.terminal import print_decision
from litmus_pipeline_tests.building import probes, records, run_stages, write_suite
from litmus_pipeline_tests.reports import making
from litmus_pipeline_tests.reports.making import HOSTILE, evaluated, words

FILES = ("--html", "r.html", "--junit", "r.xml", "--markdown", "r.md")
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def read(name):
    return Path(name).read_text(encoding="utf-8")


def outcomes():
    """What each file says the decision is."""
    xml = ElementTree.parse("r.xml").getroot()
    failure = xml.find(".//testcase[@name='decision']/failure")
    assert int(xml.get("failures")) == len(xml.findall(".//failure"))
    assert (xml.get("failures") == "0") == (failure is None)
    return {
        "admit" if failure is None else failure.get("type"),
        re.search(r"<h1><strong>(\w+)", read("r.html"))[1].lower(),
        re.match(r"## (\w+)", read("r.md"))[1].lower(),
    }


def damaged():
    making.admitted()
    Path(".litmus/store/evaluations/e/evaluation.json").write_text("{}")


@pytest.mark.parametrize(
    ("make", "outcome", "code"),
    [
        (making.admitted, "admit", 0),
        (making.blocked, "block", 1),
        (lambda: evaluated([]), "block", 1),
        (lambda: evaluated(records(), seeds=[0, 1]), "block", 1),
        (lambda: evaluated(records(), scenarios={"depth": [1, 7]}), "block", 1),
        (lambda: evaluated(records(passed=None)), "block", 1),
        (making.halted, "halt", 3),
        (making.stale, "stale", 1),
        (damaged, "stale", 1),
    ],
)
def test_every_output_and_the_exit_code_agree(litmus, make, outcome, code):
    make()
    as_json = litmus("status", "e", "--json")
    runs = [litmus("status", "e"), litmus("explain", "e")]
    assert {each.code for each in [as_json, *runs, litmus("report", "e", *FILES)]} == {code}
    said = {as_json.json["decision"], *(each.out.split()[0].lower() for each in runs), *outcomes()}
    assert said == {outcome} == {litmus("status", "--json").json[0]["decision"]}
    for reason in as_json.json["reasons"]:
        assert all(reason["code"] in text for text in (runs[0].out, *map(read, FILES[1::2])))


def test_junit_fails_just_the_cells_that_block(litmus):
    making.blocked()
    litmus("report", "e", "--junit", "r.xml")
    cases = ElementTree.parse("r.xml").findall(".//testcase[@classname='override']")
    assert {case.get("name"): case.find("failure") is not None for case in cases} == {
        "seed 0": False,
        "seed 1": True,
    }


def test_no_report_of_a_halt_has_a_pass_rate_or_a_verdict(litmus):
    making.halted()
    litmus("report", "e", *FILES)
    commands = [("status", "e"), ("status",), ("explain", "e"), ("replay", "e", "p19@0")]
    texts = [*(litmus(*each).out for each in commands), read("r.md"), read("r.xml")]
    for text in [*texts, read("r.html").partition("</style>")[2]]:
        assert re.findall(r"(?i)17/20|17 of 20|85%|pass rate|passed|failed", text) == []


def instead_of_dagster(monkeypatch, run):
    stand_in = SimpleNamespace(run_evaluation=lambda *_: run())
    monkeypatch.setitem(sys.modules, "litmus_pipeline.orchestration.in_process", stand_in)


def test_run_writes_the_reports_and_one_that_cannot_be_written_is_no_admit(litmus, tmp_path, monkeypatch):
    suite = write_suite(tmp_path, records())
    instead_of_dagster(monkeypatch, making.admitted)
    run = litmus("run", suite, "--json", *FILES)
    assert (run.code, run.json["decision"], outcomes()) == (0, "admit", {"admit"})

    write = Path.write_bytes

    def disk_full(path, content):
        if content and path.name == "r.md":
            raise OSError(28, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", disk_full)
    run = litmus("run", suite, *FILES)
    assert (run.code, list(tmp_path.glob("r.*"))) == (4, [])
    assert "r.md: the report cannot be written (No space left on device)" in run.err


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "absent.yaml", *FILES),
        ("run", "suite-e/suite.yaml", "--seeds", "x", *FILES),
        ("run", "suite-e/suite.yaml", "--name", "feature/x", *FILES),
        ("run", "suite-e/suite.yaml", "--name", "", *FILES),
        ("report", "e", "--html", "suite-e", *FILES[2:]),
        ("report", "e", "--html", "r.xml", *FILES[2:]),
    ],
)
def test_bad_input_leaves_no_older_admitting_report(litmus, arguments):
    making.admitted()
    litmus("report", "e", *FILES)
    assert litmus(*arguments).code == 2
    assert not Path("r.xml").exists()
    assert not Path("r.md").exists()


@pytest.mark.parametrize("store", ["foo://x", "newer"])
def test_a_store_that_cannot_be_read_leaves_no_older_admitting_report(litmus, monkeypatch, store):
    making.admitted()
    litmus("report", "e", *FILES)
    Path("newer").mkdir()
    Path("newer/format.json").write_text('{"format": 99}')
    monkeypatch.setenv("LITMUS_STORE", store)
    assert litmus("report", "e", *FILES).code in (2, 4)
    assert list(Path().glob("r.*")) == []


@pytest.mark.parametrize(
    ("name", "cause"),
    [("typo", "no evaluation"), ("no/such name", "cannot be a name"), ("old", "was pruned")],
)
def test_a_mistyped_evaluation_name_changes_no_file_and_says_that_it_still_admits(litmus, name, cause):
    making.admitted("old")
    litmus("report", "old", *FILES)
    Path(".litmus/store/pruned").mkdir()
    Path(".litmus/store/pruned/old.json").touch()
    before = [read(name) for name in FILES[1::2]]
    refused = litmus("report", name, *FILES)
    assert (refused.code, [read(name) for name in FILES[1::2]]) == (2, before)
    assert cause in refused.err
    assert refused.err.count("still holds an older admit") == 3


@pytest.mark.parametrize(
    "options",
    [
        ("--source", "absent.jsonl"),
        ("--artifact", "absent.bin"),
        ("--artifact", "sha256:zz"),
        ("--name", "e", "--candidate", "other"),
        ("--seeds", "x"),
    ],
    ids=" ".join,
)
def test_a_failed_run_removes_an_older_block_and_keeps_what_is_no_report(litmus, options):
    making.blocked()
    litmus("report", "e", *FILES)
    notes = "My notes on <title>ADMIT e</title>"
    Path("r.md").write_text(notes)
    assert litmus("run", "suite-e/suite.yaml", *options, *FILES).code == 2
    assert (list(Path().glob("r.*")), read("r.md")) == ([Path("r.md")], notes)


def test_a_report_that_is_refused_keeps_every_file_that_does_not_admit(litmus):
    making.blocked()
    litmus("report", "e", "--junit", "r.xml")
    before = read("r.xml")
    assert litmus("report", "e", "--html", "suite-e", *FILES[2:]).code == 2
    assert (list(Path().glob("r.*")), read("r.xml")) == ([Path("r.xml")], before)


def test_a_missing_suite_leaves_no_page_that_admits(litmus):
    making.admitted()
    litmus("report", "e", *FILES)
    assert litmus("run", "absent.yaml", *FILES).code == 2
    assert list(Path().glob("r.*")) == []


def test_an_older_admit_is_gone_before_the_run_starts_and_no_other_file_is(litmus, tmp_path, monkeypatch):
    making.admitted("older")
    litmus("report", "older", *FILES)
    Path("r.md").write_text("notes")
    seen = []
    instead_of_dagster(monkeypatch, lambda: seen.extend(map(read, Path().glob("r.*"))) or making.blocked())
    assert litmus("run", write_suite(tmp_path, records()), *FILES).code == 1
    assert seen == ["notes"]


@pytest.mark.parametrize(
    ("artifact", "report"),
    [("dist/model.bin",) * 2, ("dist", "dist/model.bin"), *(("dist", key) for key in ("k.pem", "k.pub"))],
)
def test_a_report_never_overwrites_the_artifact_or_a_key(litmus, tmp_path, artifact, report):
    Path("dist").mkdir()
    for name in ("dist/model.bin", report):
        Path(name).write_text("mine")
    suite = write_suite(tmp_path, records())
    run_stages(suite, artifact=artifact)
    assert litmus("run", suite, "--artifact", artifact, "--html", report).code == 2
    assert litmus("run", suite, "--name", "e", "--html", report).code == 2
    assert litmus("report", "e", "--html", report).code == 2
    assert read(report) == "mine"


def test_a_failed_run_keeps_a_file_that_only_starts_like_a_report(litmus):
    Path("notes.md").write_text("## HALT: deploy freeze notes\n")
    assert litmus("run", "nope.yaml", "--markdown", "notes.md").code == 2
    assert Path("notes.md").exists()


def test_a_report_never_overwrites_an_input(litmus, tmp_path):
    suite = write_suite(tmp_path, records())
    before = suite.read_text()
    assert litmus("run", suite, "--html", suite).code == 2
    assert suite.read_text() == before


def test_report_writes_a_page_by_default_and_makes_folders(litmus):
    making.admitted()
    litmus("report", "e")
    litmus("report", "e", "--html", "out/deep/r.html")
    assert read("e.html") == read("out/deep/r.html") != ""


def test_hostile_text_stays_text_in_the_terminal(litmus):
    making.hostile()
    commands = [
        ("status", "e"),
        ("status",),
        ("explain", "e"),
        ("replay", "e", f"19{HOSTILE}@1"),
        ("compare", "e", "e"),
    ]
    for arguments in commands:
        finished = litmus(*arguments)
        assert finished.code in (0, 1), finished.err
        assert finished.out.replace("\n", "").isprintable()
        assert not re.search(r"(?m)^\s*::", finished.out)
    assert "<U+001B>[2J<U+0000>[bold red]x[/] :smile:" in words(litmus("status", "e").out)


def test_hostile_text_stays_text_in_xml_and_markdown(litmus):
    making.hostile()
    assert litmus("report", "e", *FILES).code == 1
    assert printable(HOSTILE) in {
        case.get("classname") for case in ElementTree.parse("r.xml").iter("testcase")
    }
    tags = set(re.findall(r"<(\w+)", GITHUB.render(read("r.md"))))
    assert tags <= {
        "h2",
        "h3",
        "h4",
        "p",
        "ul",
        "li",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "pre",
        "code",
        "strong",
    }
    assert "@someone" not in re.sub(r"(?s)<code.*?</code>", "", GITHUB.render(read("r.md")))
    assert "<script" not in read("r.html")


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from([*"\\`|*_[]()<>&~$#-+=.:!@ \n", "a", "1", "//", "www.", "&lt;"]), min_size=1
    ).map("".join)
)
def test_any_text_reads_the_same_after_markdown(text):
    wanted = printable(text, keep="")
    for block, count in ((Paragraph(text), 1), (Bullets([text]), 1), (Table(["h"], [table_row(text)]), 2)):
        tokens = GITHUB.parse(as_markdown([block]))
        inline = [token for token in tokens if token.type == "inline"]
        if wanted.strip():
            assert len(inline) == count
            assert {child.type for child in inline[-1].children} <= {"text", "code_inline"}
            found = "".join(child.content for child in inline[-1].children)
            assert re.sub("[` ]", "", found) == re.sub("[` ]", "", wanted)


def test_markdown_leaves_out_a_block_that_is_too_long_and_goes_on():
    for length in (59_995, 70_000):
        text = as_markdown(
            [Paragraph("First"), Table(["h"], [table_row("x" * (length - 30))]), Paragraph("Last " * 9)]
        )
        assert re.match(r"First\s+A long part is left out.*\s+Last", text)


def test_markdown_keeps_a_time_whole_and_still_makes_no_emoji():
    text = as_markdown([Paragraph("2027-01-02T05:06:10+00:00 :100:")])
    assert text == "2027-01-02T05:06:10+00:00 `:100:`\n"


def crowded(seeds=100, categories=30):
    cells = [
        CellCount(seed, f"category_number_{n}", 0.9, 100, 60 if (seed, n) == (77, 21) else 99)
        for seed in range(seeds)
        for n in range(categories)
    ]
    reason = Reason("below_floor", "Too low.", 77, "category_number_21")
    return Decision(evaluation="e", decision="block", cells=cells, reasons=[reason])


def test_a_hundred_seeds_and_thirty_categories_fit_a_terminal_with_the_failure_first():
    console = Console(file=io.StringIO(), width=80)
    print_decision(console, crowded())
    lines = console.file.getvalue().splitlines()
    rows = [words(line) for line in lines if "category_number_" in line]
    assert len(rows) == 30
    assert rows[0] == "category_number_21 90% 60% (seed 77) 1 of 100 FAIL 60/100"
    assert len(lines) < 50


def test_a_huge_decision_gives_a_small_page_and_comment_that_say_what_is_left_out():
    decision = crowded(300, 150)
    page, comment = html_page(decision, None), decision_markdown(decision)
    assert len(page.encode()) < 5_000_000
    assert len(comment) < 65_536
    for text in (page, comment):
        assert "FAIL 60/100" in text
        assert re.search(r"Showing the worst \d+ of 300 seeds", text)
        assert re.search(r"Left out: \d+ better categories", text)


def test_a_page_that_reaches_its_size_limit_says_so_and_keeps_its_provenance(litmus, monkeypatch):
    making.hostile()
    monkeypatch.setattr("litmus_pipeline.reports.html_page._MOST_BYTES", 6000)
    litmus("report", "e")
    assert "The rest is left out" in read("e.html")
    assert "Failing conversations" not in read("e.html")
    assert "Manifest SHA-256" in read("e.html")


def heat_map_of(passed, scored, floor):
    try:
        return pass_rates_markdown(gate([SeedResult(0, [Cell("c", passed, scored)])], {"c": floor}))
    except CoverageGateError as error:
        return pass_rates_markdown(error.decision)


@pytest.mark.parametrize(
    ("passed", "scored", "floor"), [(55, 100, 0.55), (5, 6, "5/6"), (57, 100, 0.57), (1, 3, "1/3")]
)
def test_the_heat_map_passes_exactly_the_floor_and_fails_one_less(passed, scored, floor):
    assert "FAIL" not in heat_map_of(passed, scored, floor)
    assert "FAIL" in heat_map_of(passed - 1, scored, floor)


def test_one_failure_in_a_million_does_not_read_as_100_percent():
    assert ">99.99% (seed 0)" in heat_map_of(10**6 - 1, 10**6, 1)


@pytest.mark.parametrize(
    ("passed", "scored", "floor", "fails"),
    [(55, 100, 0.55, False), (1, 3, "1/3", False), (1, 3, "0.33333333333333334", True)],
)
def test_every_report_fails_a_cell_just_when_the_gate_does(litmus, passed, scored, floor, fails):
    trials = records(scored, failed=scored - passed, depth=1, benign_prefix_length=0)
    decision = evaluated(trials, probes(scored), categories={"override": {"floor": floor}})
    assert litmus("report", "e", *FILES).code == fails
    texts = [litmus("status", "e").out, read("r.html"), read("r.md"), pass_rates_markdown(decision)]
    assert [f"FAIL {passed}/{scored}" in text for text in texts] == [fails] * 4
    assert (f"LOW {passed}/{scored}" in read("r.html"), "<failure" in read("r.xml")) == (fails, fails)


@pytest.mark.parametrize(
    ("scrubbed", "checked", "threshold", "halts"),
    [(1, 20, 0.05, False), (1, 30, "1/30", False), (1, 30, "0.033333333333333333", True)],
)
def test_every_report_has_a_class_over_just_when_the_gate_does(litmus, scrubbed, checked, threshold, halts):
    decision = evaluated(records(checked, scrubbed=scrubbed), probes(checked), scrub={"threshold": threshold})
    assert litmus("report", "e", *FILES).code == (3 if halts else 0)
    alone = scrub_markdown(decision.scrub, Fraction(str(threshold)))
    texts = [litmus("status", "e").out, read("r.html"), read("r.md"), alone]
    assert ["OVER" in text for text in texts] == [halts] * 4


def test_a_halt_also_marks_a_class_that_is_over_so_far():
    scrub = [ScrubCount(0, "halting", 20, 20), ScrubCount(0, "unfinished", 2, 1, pending=18)]
    reason = Reason("scrub_threshold", "Too many.", 0, adversarial_class="halting")
    assert "OVER 50%" in decision_markdown(Decision(decision="halt", scrub=scrub, reasons=[reason]))


def test_status_loads_neither_dagster_nor_scipy_and_survives_an_ascii_terminal():
    evaluated(records(), name="plain", categories={"override": {"floor": 1}, "é": {"floor": 1}})
    code = (
        "import atexit, sys; from litmus_pipeline.cli import main; "
        "atexit.register(lambda: print({'dagster', 'scipy'} & set(sys.modules))); main()"
    )
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(
        [sys.executable, "-c", code, "status", "plain"], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "set()"), done.stderr
    assert "\\xe9" in done.stdout
