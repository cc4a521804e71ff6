"""Conversion of Python and NumPy values to strict JSON."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types. Non-finite floats become "inf", "-inf" and "nan".

    A dataclass becomes a dict of its public fields.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value) if not field.name.startswith("_")}
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_json_value(item) for item in value]
    if isinstance(value, str) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    if value is None or isinstance(value, int | float):
        return value
    raise TypeError(f"cannot convert a value of type {type(value).__name__} to JSON")
