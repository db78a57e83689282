"""The table's rows that a gateway causes, against preflight, where no model answers."""

from pathlib import Path

import pytest

from litmus_pipeline_tests.building import write_suite
from litmus_pipeline_tests.faults.candidate import PROBES, arrange
from litmus_pipeline_tests.faults.table import FAULTS, QUIRKS

HALTING = [twist for twist in FAULTS if twist.request and "endings" not in twist.needs]
HARMLESS = [twist for twist in QUIRKS if not twist.reply]


@pytest.mark.parametrize("twist", [*HALTING, *HARMLESS], ids=str)
def test_preflight_foretells_the_halt(chain, litmus, twist):
    arrange(chain, [twist], would_fail=True)
    done = litmus("preflight", write_suite(Path.cwd(), None, PROBES, target=chain.target()))
    assert (done.code, chain.model.requests) == (3 if twist in HALTING else 0, [])
