"""The grouping factor of a random term or of a noise structure: one category, or an interaction of several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from validation.tables.formula.categories import Category
from validation.tables.formula.inputs import InputRows
from validation.tables.formula.sample import Sample

NEW_LEVEL = -1


@dataclass(frozen=True, eq=False)
class Grouping:
    """`levels` has the combinations of the categorical `inputs` that occur in the sample, in the order of `labels`."""

    name: str
    inputs: tuple[int, ...]
    levels: pd.MultiIndex
    labels: tuple[str, ...]

    def encode(self, rows: InputRows) -> np.ndarray:
        """Return the index in `levels` of each of `rows`, or `NEW_LEVEL`."""
        return self.levels.get_indexer(pd.MultiIndex.from_arrays([rows[index] for index in self.inputs]))


def build_grouping(codes: Sequence[str], sample: Sample) -> Grouping:
    """Build the interaction of the categories in `codes`, each of which has the form C(...)."""
    row_indices = sample.rows.index
    categories = []
    for code in codes:
        category = sample.factors.evaluate_factor(code)
        assert isinstance(category, Category)
        categories.append(category.restrict_to_rows(row_indices))
    combinations = pd.MultiIndex.from_arrays([each.codes[row_indices] for each in categories]).unique().sort_values()

    inputs, input_values, labels = [], [], []
    for position, category in enumerate(categories):
        input_index, level_indices = sample.expander.register_grouping(category)
        category_codes = combinations.get_level_values(position)
        inputs.append(input_index)
        input_values.append(level_indices[category_codes])
        labels.append([str(category.levels[code]) for code in category_codes])
    return Grouping(
        name=":".join(category.name.removeprefix("C(").removesuffix(")") for category in categories),
        inputs=tuple(inputs),
        levels=pd.MultiIndex.from_arrays(input_values),
        labels=tuple(map(":".join, zip(*labels, strict=True))),
    )
