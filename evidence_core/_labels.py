"""The labels of DataFrames and Series. If two arguments have labels, they are aligned or rejected, never ignored."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any

Names = tuple[Hashable, ...]

_MAX_LISTED_LABELS = 5


def is_arrow_table(table: Any) -> bool:
    """Return whether `table` is a `pyarrow.Table` or `RecordBatch`, without importing pyarrow."""
    return hasattr(type(table), "column_names") and hasattr(type(table), "schema")


def get_column_labels(table: Any) -> Names | None:
    if is_arrow_table(table):
        return tuple(table.column_names)
    return tuple(table.columns) if hasattr(table, "columns") and hasattr(table, "dtypes") else None


def get_row_index(table: Any) -> Any:
    """Return the index of a pandas object, or None for any other `table`."""
    return table.index if hasattr(table, "iloc") else None


def require_same_rows(**tables: Any) -> None:
    require_same_index(**{name: get_row_index(table) for name, table in tables.items()})


def require_same_index(**indexes: Any) -> None:
    indexed = [(name, index) for name, index in indexes.items() if index is not None]
    for name, index in indexed[1:]:
        reference_name, reference = indexed[0]
        if len(index) == len(reference) and not index.equals(reference):
            raise ValueError(
                f"{name} and {reference_name} label their rows differently: "
                f"align them with {name}.loc[{reference_name}.index], "
                f"or pass {name}.to_numpy() to match the rows by position"
            )


def find_label_indices(requested: Names | None, available: Names | None, name: str) -> list[int] | None:
    """Return the index in `available` of each label in `requested`, or None to match by position."""
    if requested is None or available is None or requested == available:
        return None
    indices = {label: label_index for label_index, label in enumerate(available)}
    if missing := [label for label in requested if label not in indices]:
        if _is_default(requested) != _is_default(available) and not set(requested) & set(available):
            return None  # 0, 1, 2, … are the default labels of an unlabelled table
        missing_text = ", ".join(map(repr, missing[:_MAX_LISTED_LABELS])) + ", …" * (len(missing) > _MAX_LISTED_LABELS)
        raise ValueError(f"{name} has no entry for the column{'s' * (len(missing) > 1)} {missing_text}")
    if len(indices) < len(available) or len(set(requested)) < len(requested):
        raise ValueError(f"{name} cannot be matched to the design's columns, because a label is repeated")
    return [indices[label] for label in requested]


def align_columns(table: Any, names: Names | None, name: str) -> Any:
    """Return the columns of `table` with the labels `names`, in that order."""
    if isinstance(table, list | tuple) and table and get_row_index(table[0]) is not None:
        return [align_to_columns(row, names, name) for row in table]
    indices = find_label_indices(names, get_column_labels(table), name)
    if indices is None:
        return table
    if is_arrow_table(table):
        return table.select(indices)
    return table.iloc[:, indices] if hasattr(table, "iloc") else table[list(names or ())]


def align_to_columns(value: Any, names: Names | None, name: str) -> Any:
    """Reorder a Series with an entry for each column, or a square DataFrame, to the order of `names`."""
    index = get_row_index(value)
    indices = find_label_indices(names, None if index is None else tuple(index), name)
    return align_columns(value if indices is None else value.iloc[indices], names, name)


def resolve_names(names: Iterable[Hashable] | None, design_names: Names | None, default: Sequence[Hashable]) -> Names:
    """Return `names` after validation. If it is None, return `design_names` if they are unique, or else `default`."""
    if names is None:
        return (
            design_names if design_names is not None and len(set(design_names)) == len(design_names) else tuple(default)
        )
    if isinstance(names, Set | Mapping):
        raise ValueError(f"names must be a list in the order of the columns, not a {type(names).__name__}")
    names = tuple(names)
    if not len(set(names)) == len(names) == len(default):
        raise ValueError(f"names must be {len(default)} different names, one for each column")
    if design_names is not None and names != design_names and set(names) == set(design_names):
        raise ValueError(f"names has the design's labels in another order, which is {list(design_names)}")
    return names


def _is_default(names: Names) -> bool:
    return names == tuple(range(len(names)))
