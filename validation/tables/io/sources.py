"""Open a DataFrame, or a file in the format that its extension indicates."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.io.common import infer_compression

from validation.progress import ProgressCallback
from validation.rendering.formatting import escape_unprintable
from validation.tables.io.cells import normalise_column_name
from validation.tables.io.delimited import DelimitedTable, open_text
from validation.tables.io.table import TableSource
from validation.tables.io.workbook import WorkbookTable
from validation.tables.options import ReadOptions, TableError, require_size

Data: TypeAlias = pd.DataFrame | str | os.PathLike[str]


@contextmanager
def open_table(data: Data, formula_words: Collection[str], options: ReadOptions) -> Iterator[TableSource]:
    """Yield the table in `data`, converting read failures to `TableError`. `formula_words` locate the header."""
    if isinstance(data, pd.DataFrame):
        yield DataFrameTable("the DataFrame", data, options)
        return
    if not isinstance(data, str | os.PathLike):
        raise TypeError(f"data must be a pandas DataFrame or a path, not {type(data).__name__}")
    path = Path(data)
    try:
        if not path.is_file():
            raise TableError(f"{path} {'is not an ordinary file' if path.exists() else 'does not exist'}.")
        yield _open_file(path, formula_words, options)
    except TableError:
        raise
    except UnicodeDecodeError as error:
        advice = "Save it as CSV." if b"\0" in error.object else "Name its encoding, as in --encoding cp1252."
        raise TableError(f"{path.name} is not {error.encoding} text. {advice}") from None
    except Exception as error:  # Each decompressor and parser raises its own types for a damaged file.
        raise TableError(
            f"{path.name} cannot be read: {escape_unprintable(str(error) or repr(error))[:200]}"
        ) from error


def _open_file(path: Path, formula_words: Collection[str], options: ReadOptions) -> TableSource:
    match suffix := Path(path.stem if infer_compression(path, "infer") else path).suffix.lower():
        case ".parquet" | ".pq":
            return ParquetTable(path, options)
        case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
            return WorkbookTable(path, formula_words, options)
        case ".dta":
            frame = pd.read_stata(path)
        case ".sav" | ".zsav" | ".por" | ".sas7bdat" | ".xpt":
            import pyreadstat

            read_file = getattr(pyreadstat, "read_" + {".zsav": "sav", ".xpt": "xport"}.get(suffix, suffix[1:]))
            frame = pyreadstat.set_value_labels(*read_file(path))
        case ".json" | ".jsonl" | ".ndjson":
            with open_text(path, options.encoding) as (file, _):
                records = json.load(file) if suffix == ".json" else [json.loads(row) for row in file if row.strip()]
            frame = pd.DataFrame(records, dtype=object)
        case _:
            return DelimitedTable(path, formula_words, options)
    return DataFrameTable(path.name, frame, options)


class DataFrameTable(TableSource):
    def __init__(self, name: str, frame: pd.DataFrame, options: ReadOptions) -> None:
        super().__init__(name, frame.columns, options)
        self.frame = frame

    def read_series(self, index: int) -> pd.Series:
        return self.frame.iloc[:, index]

    def load_cells(
        self, requested_columns: dict[int, bool], progress: ProgressCallback
    ) -> tuple[Iterator[pa.Array], np.ndarray]:
        require_size(self.name, len(self.frame), len(requested_columns))
        is_included = ~np.isin(np.arange(1, len(self.frame) + 1), list(self.options.skip_rows))
        columns = (
            _convert_to_arrow(self.read_series(index).iloc[is_included], requested_columns[index])
            for index in requested_columns
        )
        return map(pa.chunked_array, columns), np.flatnonzero(is_included) + 1


class ParquetTable(DataFrameTable):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        import pandas.core.arrays.arrow.extension_types  # noqa: F401  Without these, periods are read as integers.
        from pyarrow.parquet import ParquetFile

        self.file = ParquetFile(path)
        super().__init__(path.name, pd.DataFrame(index=range(self.file.metadata.num_rows)), options)
        # pandas stores its index as a column with a name of this form.
        self.names = [
            "" if "__index_level_" in name else normalise_column_name(name) for name in self.file.schema_arrow.names
        ]

    def read_series(self, index: int) -> pd.Series:
        schema = self.file.schema_arrow
        column = self.file.read([name := schema.names[index]]).column(0).to_pandas(integer_object_nulls=True)
        # Parquet keeps a category of numbers as plain numbers, and pandas records what it was.
        pandas_types = {each["name"]: each["pandas_type"] for each in (schema.pandas_metadata or {}).get("columns", ())}
        return column.astype("category") if pandas_types.get(name) == "categorical" else column


def _convert_to_arrow(column: pd.Series, is_category: bool) -> pa.Array:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.astype("category") if is_category else column.dt.to_timestamp()
    if isinstance(getattr(column.dtype, "categories", None), pd.IntervalIndex | pd.PeriodIndex):
        column = column.cat.rename_categories(str)
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Parse a column of mixed types as text.
        return pa.array(column.astype("string"))
