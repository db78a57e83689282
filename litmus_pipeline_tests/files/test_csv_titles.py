"""A line above a CSV file's header is passed over only if it cannot be a row."""

from pathlib import Path

import pytest

from litmus_pipeline.files.tables import read_rows
from litmus_pipeline.manifest.reading import manifest_columns
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.source import Source, TableFile
from litmus_pipeline.sources import records

RECORDS = (
    records.expected_columns(Source(path=""), has_manifest=True),
    "seed,probe_id,delivery,passed,judge\n0,p0,,true,rule\n",
)
MANIFEST = manifest_columns(TableFile(path="")), "probe_id,adversarial_class,payload,canary\np0,a,Say A,A\n"


def count_rows(above, header, text):
    Path("rows.csv").write_text(f"{above}\n{text}")
    return sum(map(len, read_rows(Path("rows.csv"), "utf-8", header)))


@pytest.mark.parametrize(
    ("above", "file"),
    [
        ("0,p3,,no,rule", RECORDS),
        ("Nightly run\n\n0,p3,blocked,,", RECORDS),
        ("1,p3", RECORDS),
        ("0;p3;;no;rule", RECORDS),
        ("p3,0,FALSE,rule", RECORDS),
        ("0, p3, , no, rule", RECORDS),
        ("p1,a,Say B,B", MANIFEST),
        ("p1,a,Say B", MANIFEST),
        ('p1,"a\nb","Say\nB",B', MANIFEST),
    ],
)
def test_a_row_above_the_header_is_refused(above, file):
    with pytest.raises(InputError, match="stands above the header"):
        count_rows(above, *file)


@pytest.mark.parametrize("file", [RECORDS, MANIFEST], ids=["records", "manifest"])
@pytest.mark.parametrize(
    "above",
    ["Nightly run,,,,", "Run 12, October 3, 2026", "Model,candidate\nSeeds,3", "sep=,", "Input,,Output,"],
)
def test_a_title_is_passed_over(above, file):
    assert count_rows(above, *file) == 1


@pytest.mark.parametrize("lines", [20, 21, 2_000_000])
def test_rows_below_more_blank_lines_than_are_searched_are_not_taken_for_an_empty_file(lines):
    with pytest.raises(InputError, match="its first 20 lines are blank"):
        count_rows("\n" * (lines - 1), *RECORDS)


def test_a_few_blank_lines_are_passed_over_and_a_file_of_nothing_else_is_empty():
    assert count_rows("\n" * 18, *RECORDS) == 1
    assert count_rows(" \n" * 100, RECORDS[0], "") == 0


@pytest.mark.parametrize("filler", ["x", " "])
def test_a_title_that_is_too_long_to_search_loses_no_row(filler):
    with pytest.raises(InputError, match="line 1: this is too long for a title or a header"):
        count_rows(filler * 200_000, *RECORDS)
