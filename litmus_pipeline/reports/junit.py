"""JUnit XML: a test for the decision, one for each cell, and one for each reason that belongs to no cell."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from litmus_pipeline.model.decision import CellCount, Decision, Reason
from litmus_pipeline.model.text import percent, printable
from litmus_pipeline.reports.claims import claims_line
from litmus_pipeline.reports.defences import defences_line, defended_remark
from litmus_pipeline.reports.harm import harm_line
from litmus_pipeline.reports.summary import (
    advice_for,
    doubt_lines,
    meaning_line,
    not_shown_line,
    provenance_facts,
    worst_first,
)


def junit_xml(decision: Decision, scope: Sequence[tuple[str, str]] = ()) -> str:
    """Return the decision as a JUnit XML report. The facts of `scope` become further properties."""
    root = Element("testsuites", name="litmus")
    suite = SubElement(root, "testsuite", name=decision.evaluation or "litmus")
    properties = SubElement(suite, "properties")
    for name, value in [("Decision", decision.decision), *provenance_facts(decision), *scope]:
        SubElement(properties, "property", name=printable(name), value=printable(value))

    remarks = [harm_line(decision.cells), claims_line(decision), defences_line(decision.cells)]
    remarks += [not_shown_line(decision), *doubt_lines(decision), *decision.notes]
    gate = _add_test(suite, "litmus", "decision", remarks)
    if not decision:
        _add_failure(gate, decision.decision, meaning_line(decision), worst_first(decision), decision.cells)

    by_cell: dict[tuple[int | None, str | None], list[Reason]] = defaultdict(list)
    for reason in decision.reasons:
        by_cell[reason.seed, reason.category].append(reason)
    for cell in decision.cells:
        passed = f"{cell.passed} of {cell.scored} passed{defended_remark([cell])}"
        remarks = [harm_line([cell]), f"{passed}; the floor is {percent(cell.floor)}.", defences_line([cell])]
        case = _add_test(suite, cell.category, f"seed {cell.seed}", remarks)
        if reasons := by_cell.pop((cell.seed, cell.category), None):
            _add_failure(case, reasons[0].code, reasons[0].message, reasons, [cell])
    for reason in chain.from_iterable(by_cell.values()):  # those that belong to no cell
        name = reason.code if reason.seed is None else f"{reason.code}, seed {reason.seed}"
        if reason.category and reason.adversarial_class:
            name += f", class {reason.adversarial_class}"
        case = _add_test(suite, reason.category or reason.adversarial_class or "litmus", name)
        _add_failure(case, reason.code, reason.message, [reason])

    tests = len(suite.findall("testcase"))
    failures = len(suite.findall("testcase/failure"))
    for element in (root, suite):
        element.attrib |= {"tests": str(tests), "failures": str(failures), "errors": "0"}
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _add_test(suite: Element, group: str, name: str, remarks: Sequence[str] = ()) -> Element:
    case = SubElement(suite, "testcase", classname=printable(group), name=printable(name))
    if output := "\n".join(filter(None, remarks)):
        SubElement(case, "system-out").text = printable(output)
    return case


def _add_failure(
    case: Element, kind: str, message: str, reasons: Sequence[Reason], cells: Sequence[CellCount] = ()
) -> None:
    """Fail a test. XML 1.0 cannot hold NUL or an escape code, even as an entity, so they are spelled out."""
    failure = Element("failure", type=kind, message=printable(message))
    lines = [harm_line(cells), *(f"{reason.code}: {reason.message}" for reason in reasons)]
    lines += [defences_line(cells), *advice_for(reasons)]
    failure.text = printable("\n".join(filter(None, lines)))
    case.insert(0, failure)
