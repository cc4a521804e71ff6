"""Results as tables: aligned text at the prompt, HTML in a notebook, and a DataFrame on request."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_EDGE_ROWS = 20  # a long table shows this many rows from each end


@dataclass(frozen=True, eq=False)
class ResultTable:
    """Named columns, and a label for each row. `formats` maps a column's name to a format such as ".3f"."""

    label_heading: str
    labels: Any  # a sequence, or a pandas index
    columns: Mapping[str, Any]
    formats: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_fields(cls, result: object, names: Sequence[str]) -> ResultTable:
        """Build a table with a row for each attribute of `result` in `names`, headed by its class name."""
        return cls(type(result).__name__, names, {"": [getattr(result, name) for name in names]})

    def to_text(self) -> str:
        """Format the table as text, with the labels left-aligned and the other columns right-aligned."""
        return "\n".join(align_cells(self._format_cells(), "l" + "r" * len(self.columns)))

    def to_html(self) -> str:
        """Format the table as HTML. Its CSS classes stop MathJax from typesetting dollar signs in a label."""
        header, *rows = self._format_cells()
        head = _render_html_row(header, "th")
        body = "".join(_render_html_row(row, "td") for row in rows)
        return f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead><tbody>{body}</tbody></table>'

    def to_frame(self) -> pd.DataFrame:
        """Convert the whole table to a DataFrame, at full precision."""
        import pandas as pd

        is_index = isinstance(self.labels, pd.Index)
        index = self.labels if is_index else pd.Index(self.labels, name=self.label_heading, tupleize_cols=False)
        return pd.DataFrame(dict(self.columns), index=index, copy=True)

    def _format_cells(self) -> list[list[str]]:
        header = [_escape_control_characters(name) for name in (self.label_heading, *self.columns)]
        row_count = len(self.labels)
        if row_count <= 2 * _EDGE_ROWS + 1:
            return [header, *map(self._format_row, range(row_count))]
        ellipsis_row = [f"… {row_count - 2 * _EDGE_ROWS:,} more"] + [""] * len(self.columns)
        return [
            header,
            *map(self._format_row, range(_EDGE_ROWS)),
            ellipsis_row,
            *map(self._format_row, range(row_count - _EDGE_ROWS, row_count)),
        ]

    def _format_row(self, row_index: int) -> list[str]:
        cells = (
            _format_value(values[row_index], self.formats.get(name, ".6g")) for name, values in self.columns.items()
        )
        return [_escape_control_characters(self.labels[row_index]), *cells]


class Displayable:
    """A result that is displayed as the tables of `_build_tables`. A dataclass must pass `repr=False`."""

    def _build_tables(self) -> Collection[ResultTable]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(table.to_text() for table in self._build_tables())

    def _repr_html_(self) -> str:
        return "".join(table.to_html() for table in self._build_tables())


class Tabular(Displayable):
    """A result with the rows of `_build_table`. The attributes in `_displayed_fields` are displayed above them."""

    _displayed_fields: tuple[str, ...] = ()

    def _build_table(self) -> ResultTable:
        raise NotImplementedError

    def _build_tables(self) -> Collection[ResultTable]:
        return (
            [ResultTable.from_fields(self, self._displayed_fields), self._build_table()]
            if self._displayed_fields
            else [self._build_table()]
        )

    def to_frame(self) -> pd.DataFrame:
        """Return the rows of this result as a labelled pandas DataFrame, at full precision.

        Returns
        -------
        pandas.DataFrame
            A copy: changing it leaves the result as it is.

        Examples
        --------
        >>> from evidence_core import LinearModel
        >>> LinearModel([[1.0], [2.0]], [1.0, 3.0]).posterior(alpha=4.0, beta=1.0).to_frame().round(3)
                 mean     sd
        column
        0       0.778  0.333
        """
        return self._build_table().to_frame()


def build_weights_table(
    names: Sequence[Hashable] | None, columns: Mapping[str, Any], intercept: Sequence[float | None] | None = None
) -> ResultTable:
    """Build a table with a row for each column of the design, after a row for `intercept` if it is given."""
    row_count = len(next(iter(columns.values())))
    labels = range(row_count) if names is None else names
    if intercept is None or None in intercept:
        return ResultTable("column", labels, columns)
    extended = {name: [first, *others] for first, (name, others) in zip(intercept, columns.items(), strict=True)}
    return ResultTable("column", ["(intercept)", *labels], extended)


def align_cells(
    rows: Sequence[Sequence[str]], alignments: Iterable[str], length: Callable[[str], int] = len
) -> list[str]:
    """Pad `rows` into lines, with an alignment of "l" or "r" for each column. `length` gives a cell's width."""
    columns = []
    for cells, alignment in zip(zip(*rows, strict=True), alignments, strict=True):
        lengths = list(map(length, cells))
        width = max(lengths)
        pad = str.ljust if alignment == "l" else str.rjust
        columns.append(
            [pad(cell, len(cell) + width - cell_length) for cell, cell_length in zip(cells, lengths, strict=True)]
        )
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _format_value(value: object, spec: str) -> str:
    return format(value, spec) if isinstance(value, float) else _escape_control_characters(value)


def _escape_control_characters(value: object) -> str:
    """Convert `value` to text, with line breaks and terminal control codes escaped."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(value))


def _render_html_row(cells: Sequence[str], tag: str) -> str:
    label, *others = map(escape, cells)
    return f'<tr><th style="text-align: left">{label}</th>' + "".join(f"<{tag}>{c}</{tag}>" for c in others) + "</tr>"
