"""Validation of the caller's input. Each error message names the invalid argument."""

import sys
from datetime import date, time, timedelta
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evidence_core._labels import is_arrow_table
from evidence_core._limits import MAX_ENTRIES, check_array_size

Array = NDArray[np.float64]
Design = Any  # an array of any real dtype, or a SciPy CSR matrix

_MAX_EXACT_INTEGER = 2.0**53
# Integers above 2⁵³ may be rounded to float64 if the error is below this fraction of their range.
_INTEGER_ROUNDING_TOLERANCE = 1e-10


def check_real_array(value: ArrayLike, name: str, shape: tuple[int | None, ...] | None = None) -> NDArray[Any]:
    """Return `value` as a real array, copying only if necessary. None in `shape` matches any length."""
    if type(value) is np.ndarray and value.dtype == float:
        array = value
    else:
        _check_sparse_frame_size(value, name)
        require_numbers(value, name)
        try:
            array = np.asarray(value)
            if array.dtype == object:
                array = array.astype(float)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{name} must be a dense array of real numbers: {error}") from None
    _require_dtype_and_shape(array, name, shape)
    return array


def check_design(value: Any, columns: int | None = None) -> Design:
    """Return `value` as a real matrix. A sparse matrix stays sparse."""
    if not is_sparse(value):
        return check_real_array(value, "design", (None, columns))
    _require_dtype_and_shape(value, "design", (None, columns))
    require_numbers(value.tocsr().data, "design")
    return value.tocsr()


def to_dense(block: Design) -> Array:
    """Return `block` as a dense float64 array, copying only if necessary."""
    return (block if isinstance(block, np.ndarray) else block.toarray()).astype(float, copy=False)


def is_sparse(value: Any) -> bool:
    if isinstance(value, np.ndarray) or "scipy.sparse" not in sys.modules:  # importing it is slow
        return False
    return sys.modules["scipy.sparse"].issparse(value)


def check_finite_array(value: ArrayLike, name: str, shape: tuple[int | None, ...] | None = None) -> Array:
    """Return `value` as a finite float64 array."""
    array = check_real_array(value, name, shape).astype(float, copy=False)
    require_finite(array, name)
    return array


def require_finite(array: Design, name: str) -> None:
    if is_sparse(array):
        entries = array.tocoo()
        for i in np.flatnonzero(~np.isfinite(entries.data))[:1]:
            raise ValueError(
                f"{name} must be finite, but {name}[{entries.row[i]}, {entries.col[i]}] is {entries.data[i]}"
            )
        return
    is_valid = np.isfinite(array)
    if not is_valid.all():
        index = np.argwhere(~is_valid)[0].tolist()
        raise ValueError(f"{name} must be finite, but {name}{index or ''} is {array[tuple(index)]}")


def check_positive_array(value: ArrayLike, name: str, shape: tuple[int | None, ...] | None = None) -> Array:
    """Return `value` as a finite, positive float64 array."""
    return check_precision(check_finite_array(value, name, shape), name)


def check_precision(value: ArrayLike, name: str, shape: tuple[int | None, ...] | None = None) -> Array:
    """Return `value` as a positive float64 array. Infinity is valid, since a maximum can lie there."""
    array = check_real_array(np.asarray(value) if isinstance(value, float) else value, name, shape).astype(
        float, copy=False
    )
    is_valid = array > 0
    if not is_valid.all():
        raise ValueError(f"{name} must be positive, but holds {array[~is_valid][0]}")
    return array


def check_count(value: int, name: str) -> int:
    """Return `value` as a non-negative integer."""
    if not isinstance(value, int | np.integer) or value < 0:
        raise ValueError(f"{name} must be a whole number, zero or more, not {value!r}")
    return int(value)


def check_noise_weights(noise_weights: ArrayLike | None, row_count: int) -> Array | None:
    """Return the relative noise precision of each of `row_count` rows, or None if `noise_weights` is None."""
    return None if noise_weights is None else check_positive_array(noise_weights, "noise_weights", (row_count,))


def check_probability(probability: float) -> None:
    """Require that `probability` is strictly between 0 and 1."""
    if not (isinstance(probability, Real) and 0 < probability < 1):
        raise ValueError(f"probability must be between 0 and 1, not {probability!r}")


def require_numbers(value: Any, name: str) -> None:
    """Reject input that NumPy would silently convert to other numbers: masks, categories, text and long integers."""
    if is_arrow_table(value):
        for label, column in zip(value.column_names, value.columns, strict=True):
            require_numbers(column, f"{name}[{label!r}]")
        return
    if hasattr(value, "dtypes") and hasattr(value, "columns"):
        for label, dtype in zip(value.columns, value.dtypes, strict=True):
            if str(dtype).lower() not in ("float32", "float64"):
                column = value[label]
                require_numbers(column if len(column.shape) == 1 else np.asarray(column), f"{name}[{label!r}]")
        return
    type_name = str(getattr(value, "dtype", getattr(value, "type", ""))).lower()  # an Arrow array has a `type`
    if type_name.startswith(("categor", "enum", "dictionary")):
        raise ValueError(f"{name} holds categories, not numbers: code them as dummies, or convert them to float")
    is_list = isinstance(value, list | tuple)
    items = (
        value
        if is_list and any(issubclass(element_type, np.ma.MaskedArray) for element_type in set(map(type, value)))
        else [value]
    )
    if any(isinstance(item, np.ma.MaskedArray) and np.ma.is_masked(item) for item in items):
        raise ValueError(f"{name} has masked entries")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return  # the later conversion reports this error
    element_types = set(map(type, array.flat)) if array.dtype == object else set()
    if array.dtype.kind in "US" or any(issubclass(element_type, str | bytes) for element_type in element_types):
        raise ValueError(f"{name} must hold real numbers, not text: code categories as dummies, or convert it to float")
    if any(issubclass(element_type, np.complexfloating) for element_type in element_types):
        raise ValueError(f"{name} must hold real numbers, not complex ones")
    if any(element_type.__name__ == "NAType" for element_type in element_types):
        raise ValueError(f"{name} has missing entries: drop those rows, or fill them in")
    if array.dtype.kind in "mM" or any(
        issubclass(element_type, date | time | timedelta) for element_type in element_types
    ):
        raise ValueError(f"{name} must hold real numbers, not times: divide by a unit, such as np.timedelta64(1, 'D')")
    if array.size and (array.dtype.kind in "iuO" or (array.dtype.kind == "f" and (is_list or array.itemsize > 8))):
        _require_representable_integers(value, array, name)


def _check_sparse_frame_size(value: Any, name: str) -> None:
    """Check the dense copy of a pandas DataFrame with sparse columns, which can be far larger than the frame."""
    is_large_frame = hasattr(value, "iloc") and value.ndim == 2 and value.size > MAX_ENTRIES
    if is_large_frame and any(str(dtype).startswith("Sparse") for dtype in value.dtypes):
        dimensions = {"rows": value.shape[0], "columns": value.shape[1]}
        check_array_size(f"a dense copy of {name}", dimensions, "pass a SciPy sparse matrix, from .sparse.to_coo()")


def _require_representable_integers(value: Any, array: NDArray[Any], name: str) -> None:
    columns = array.reshape(len(array) if array.ndim else 1, -1)
    try:
        columns = columns.astype(float) if array.dtype == object else columns
    except (TypeError, ValueError, OverflowError):
        return
    low, high = columns.min(axis=0).astype(float), columns.max(axis=0).astype(float)
    max_magnitudes = np.maximum(high, -low)
    with np.errstate(all="ignore"):
        may_lose_digits = (max_magnitudes >= _MAX_EXACT_INTEGER) & (
            np.spacing(max_magnitudes) > _INTEGER_ROUNDING_TOLERANCE * (high - low)
        )
    if may_lose_digits.any():
        entries = np.array(value, dtype=object).reshape(columns.shape)[:, may_lose_digits]
        if any(int(entry) != int(float(entry)) for entry in entries.flat):
            raise ValueError(
                f"{name} holds whole numbers above 2**53 that differ in digits which float64 cannot represent: "
                "subtract a constant from them first"
            )


def _require_dtype_and_shape(array: Design, name: str, shape: tuple[int | None, ...] | None) -> None:
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype.name}")
    if shape is not None and array.ndim != len(shape):
        raise ValueError(f"{name} must be {len(shape)}-D, but has shape {array.shape}")
    if shape not in (None, array.shape, (None, None)):
        expected_shape = tuple(
            [actual if expected is None else expected for actual, expected in zip(array.shape, shape, strict=True)]
        )
        if array.shape != expected_shape:
            raise ValueError(f"{name} must have shape {expected_shape}, but has shape {array.shape}")
