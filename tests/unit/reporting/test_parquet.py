import io

import pandas as pd
import pyarrow.parquet
import pytest

from dtex.errors import InputError
from dtex.io.output_checks import check_output
from dtex.reporting.tables import AUDIT_FINDINGS, PREDICTIONS, list_prediction_columns, open_row_writer, save_table

COLUMNS = list_prediction_columns([], is_tiled=True)
ROWS = [
    {"path": "=a.png", "label": "007", "confidence": 0.9876, "status": "ok", "reason": "", "x": 3, "novelty": 1},
    {"path": "b\udcff.png", "label": None, "status": "unreadable", "reason": "no such file"},
]


@pytest.mark.parametrize("rows", [ROWS, ROWS[1:], []])
def test_column_types_do_not_depend_on_values(tmp_path, rows):
    save_table(str(tmp_path / "a.parquet"), COLUMNS, rows, [])
    types = {field.name: str(field.type) for field in pyarrow.parquet.read_schema(tmp_path / "a.parquet")}
    assert list(types) == COLUMNS
    assert [name for name in types if types[name] == "double"] == ["confidence", "novelty"]
    assert [name for name in types if types[name] == "int64"] == ["x", "y", "width", "height"]
    assert set(types.values()) == {"string", "double", "int64"}


def test_values_are_exact_across_row_groups(monkeypatch):
    monkeypatch.setattr("dtex.reporting.parquet._MIN_ROW_GROUP_SIZE", 3)
    buffer = io.BytesIO()
    with open_row_writer(buffer, "a.PARQUET", COLUMNS, []) as write_rows:
        for _ in range(3):
            write_rows(ROWS, [])
    expected_rows = [ROWS[0], ROWS[1] | {"path": "b\\udcff.png"}] * 3
    assert pyarrow.parquet.read_table(buffer).to_pylist() == [dict.fromkeys(COLUMNS) | row for row in expected_rows]
    assert pyarrow.parquet.read_metadata(buffer).num_row_groups == 2


def test_only_unchanged_table_of_same_kind_is_replaced(tmp_path):
    location = str(tmp_path / "a.parquet")
    save_table(location, COLUMNS, ROWS, [])
    check_output(location, PREDICTIONS)
    with pytest.raises(InputError, match="exists and is not"):
        check_output(location, AUDIT_FINDINGS)
    pd.read_parquet(location).to_parquet(location)
    with pytest.raises(InputError, match="exists and is not"):
        check_output(location, PREDICTIONS)
    (tmp_path / "a.parquet").write_bytes(b"PAR1 truncated")
    with pytest.raises(InputError, match="exists and is not"):
        check_output(location, PREDICTIONS)
