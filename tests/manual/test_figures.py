"""The figures in the manual are those of the saved benchmark run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def report(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import report

    return report


@pytest.mark.parametrize("name", ["README.md", "docs/performance.md"])
def test_tables_are_printed_from_the_summary(report, name):
    page = (ROOT / name).read_text()
    assert "<!-- table: " in page
    assert report.with_tables(page, report.results.load([report.results.SUMMARY])) == page


def test_every_table_is_shown_and_every_row_has_cases(report):
    pages = "".join(page.read_text() for page in report.PAGES)
    assert sorted(re.findall(r"<!-- table: (.+) -->", pages)) == sorted(report.TABLES)
    cases = report.results.load([report.results.SUMMARY])
    for table in report.TABLES.values():
        for row in table.rows:
            assert any(report.ratios_of(row, cases, ours) for ours in table.calls.values()), row
