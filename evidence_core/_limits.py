"""The limit on any dense array whose size is a product of the caller's dimensions. docs/numerics.md lists them."""

import math
from collections.abc import Mapping

MAX_ENTRIES = 500_000_000  # 4 GB of float64


def check_array_size(name: str, dimensions: Mapping[str, int], remedy: str) -> None:
    """Raise a `ValueError` if the array `name`, with these labelled `dimensions`, would exceed `MAX_ENTRIES`."""
    entry_count = math.prod(map(int, dimensions.values()))
    if entry_count > MAX_ENTRIES:
        shape = " × ".join(f"{length:,} {label}" for label, length in dimensions.items())
        raise ValueError(
            f"{name} would have {shape}, which is {8 * entry_count // 10**9:,} GB, and the limit is "
            f"{MAX_ENTRIES:,} entries: {remedy}"
        )


def check_design_size(row_count: int, column_count: int) -> None:
    """Check the triangular factor of a design, which is dense even if the design is sparse."""
    check_array_size(
        "the dense factor of the design",
        {"rows": min(max(row_count, 1), column_count), "columns": column_count},
        "use fewer columns or, for the levels of a category, the random_effects of a GroupedModel",
    )


def check_covariance_size(column_count: int) -> None:
    check_array_size("covariance", {"rows": column_count, "columns": column_count}, "use sd, or predict")
