"""Evaluate a formula's expressions on the columns, and record the fitted state for use on new rows."""

import ast
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues

from validation.rendering.formatting import escape_unprintable
from validation.tables.formula.parsing import find_column_indices, format_alias, restore_column_names
from validation.tables.formula.transforms import FUNCTIONS, STATEFUL_TRANSFORMS
from validation.tables.io.table import ColumnValues
from validation.tables.options import TableError, quote_text


@dataclass
class TransformState:
    """Fitted state by the code of each call: a transform's centre or knots, and reductions such as x.mean()."""

    states: dict[str, dict[str, Any]] = field(default_factory=dict)
    summaries: dict[str, Any] = field(default_factory=dict)


class Namespace:
    """The columns under their aliases, with incomplete rows included so that lag(x) does not skip them.

    A comparison turns NaN into False, so `undefined` records the rows where an operand is NaN. If `state` is given,
    transforms reuse it and are not refitted.
    """

    def __init__(
        self,
        names: Sequence[str],
        columns: dict[int, ColumnValues],
        complete: np.ndarray,
        state: TransformState | None = None,
    ) -> None:
        self.names, self.columns, self.complete = names, columns, complete
        self.is_fitting = state is None
        self.state = state or TransformState()
        self.undefined: dict[str, np.ndarray] = {}
        self._globals = {**FUNCTIONS, "_call": self._call, "_record_operand": self._record_operand}
        self._globals |= {format_alias(index): pd.Series(values, copy=False) for index, values in columns.items()}

    def evaluate(self, code: str) -> Any:
        tree = ast.fix_missing_locations(_CallInstrumenter().visit(ast.parse(code, mode="eval")))
        try:
            with warnings.catch_warnings(action="ignore"):  # Rows that give NaN are counted and reported later.
                return _unwrap_value(eval(compile(tree, "<formula>", "eval"), self._globals))
        except TableError:
            raise
        except Exception as error:  # The code is the user's, and may raise anything.
            text_columns = [
                index for index in find_column_indices(code) if isinstance(self.columns[index], pd.Categorical)
            ]
            cause = (
                f"{format_alias(text_columns[0])} holds text"
                if text_columns
                else str(error).partition("\n")[0].rstrip(".")
            )
            cause = escape_unprintable(restore_column_names(cause, self.names))[:200]
            raise TableError(
                f"{quote_text(restore_column_names(code, self.names))} cannot be computed: {cause}."
            ) from None

    def _call(self, code: str | None, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """Call `function`, caching its state under `code`, which is None inside a loop or a lambda."""
        if isinstance(function, np.ufunc) and (len(args) > function.nin or options.keys() & {"out", "where"}):
            raise TableError(f"{function.__name__} takes {'one argument' if function.nin == 1 else 'two arguments'}.")
        if private := [name for name in options if name.startswith("_")]:
            raise TableError(f"No function of a formula takes {private[0]}.")
        if function in STATEFUL_TRANSFORMS.values():
            return self._apply_stateful_transform(
                function, self.state.states.setdefault(code, {}) if code else {}, *args, **options
            )
        if code in self.state.summaries:
            return self.state.summaries[code]
        result = function(*args, **options)
        if isinstance(function, np.ufunc) and getattr(result, "dtype", None) in ("float16", "float32"):
            result = function(*args, **{**options, "dtype": float})  # NumPy gives exp(x > 0) in half precision.
        is_data = isinstance(result, Number | np.ndarray | pd.Series)
        if code and self.is_fitting and is_data and np.shape(result)[:1] != self.complete.shape:
            self.state.summaries[code] = result
        return result

    def _apply_stateful_transform(
        self, transform: Callable[..., Any], state: dict[str, Any], data: Any, *args: Any, **options: Any
    ) -> Any:
        """Apply `transform` to the complete rows of `data`, and return NaN in the others."""
        data = np.asarray(data, dtype=float)
        is_usable = self.complete & np.isfinite(data)
        result = _unwrap_value(transform(data[is_usable], *args, _state=state, **options))
        padded = np.full((len(data), *result.shape[1:]), np.nan, order="F")
        padded[is_usable] = result
        return padded

    def _record_operand(self, code: str, operand: Any) -> Any:
        if np.shape(operand) == self.complete.shape:
            self.undefined[restore_column_names(code, self.names)] = np.asarray(pd.isna(_unwrap_value(operand)))
        elif isinstance(operand, float) and np.isnan(operand):
            raise TableError(
                "One side of a comparison is NaN in every row. Where cells are missing, "
                "write x.median() or np.nanmedian(x), not np.median(x)."
            )
        return operand


class _CallInstrumenter(ast.NodeTransformer):
    """Route each call and each operand of a comparison through the `Namespace`."""

    _is_in_loop = False

    def visit(self, node: ast.AST) -> Any:
        was_in_loop = self._is_in_loop
        self._is_in_loop |= isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp | ast.DictComp | ast.SetComp)
        node = super().visit(node)
        self._is_in_loop = was_in_loop
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        code = ast.Constant(None if self._is_in_loop else ast.unparse(node))
        self.generic_visit(node)
        return ast.Call(ast.Name("_call", ast.Load()), [code, node.func, *node.args], node.keywords)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        operands: list[ast.expr] = [
            ast.Call(
                ast.Name("_record_operand", ast.Load()), [ast.Constant(ast.unparse(operand)), self.visit(operand)], []
            )
            for operand in (node.left, *node.comparators)
        ]
        return ast.Compare(operands[0], node.ops, operands[1:])


def _unwrap_value(value: Any) -> Any:
    """Remove formulaic's wrapper from `value`, and stack a dictionary of columns into a matrix."""
    value = value.__wrapped__ if isinstance(value, FactorValues) else value
    return np.column_stack(list(value.values())) if isinstance(value, dict) else value
