from decimal import Decimal

import pytest

from lakehouse.cli import output


@pytest.mark.parametrize(
    "rows", [[], [("a  b", 1, None), ("", Decimal("-12.50"), None), ("x\ny", None, None)]]
)
def test_a_table_in_a_log_looks_as_rich_would_print_it(rows, capsys, monkeypatch):
    output.print_rows(("name", "n", "unset"), rows, "table")
    padded = capsys.readouterr().out
    monkeypatch.setattr(output, "_print_padded", output._print_fitted)
    output.print_rows(("name", "n", "unset"), rows, "table")
    assert padded == capsys.readouterr().out
