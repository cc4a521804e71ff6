"""Expansion of a log density into a sum of squares of expressions that are affine in the integrated parameters.

The expansion is an abstract interpretation of the PyTensor graph, with one exact rule for each linear operation.
Any other operation on an integrated parameter raises `UnsupportedGraphError`, so no kink or bound can be missed.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Apply
from pytensor.graph.basic import Constant
from scipy import linalg, sparse

from validation.smc.folding import FoldedGraph, evaluate_node, get_operation_name
from validation.smc.terms import (
    ONE,
    CoefficientTable,
    Terms,
    UnsupportedGraphError,
    add_terms,
    concatenate_terms,
    enumerate_elements,
    require_term_count,
)

#: Operations that only copy elements, with the number of leading inputs that they copy from. None means all.
_COPYING_OPERATIONS = {
    **dict.fromkeys(["DimShuffle", "Reshape", "SpecifyShape", "Alloc", "ExtractDiag", "Repeat", "Split"], 1),
    **dict.fromkeys(["Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"], 1),
    **dict.fromkeys(["IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"], 2),
    **dict.fromkeys(["MakeVector", "Join"], None),
}
_IDENTITY_OPERATIONS = {"Identity", "ViewOp", "DeepCopyOp", "Cast", "Second"}
#: These are expanded even where no integrated parameter enters, so that rows share coefficients and can be compressed.
_ALWAYS_EXPANDED = {*_COPYING_OPERATIONS, *_IDENTITY_OPERATIONS, "Add", "Sub", "Neg", "Mul", "TrueDiv"}
_NONNEGATIVE_OPERATIONS = {"Exp", "Sqrt", "Abs", "Softplus", "Sigmoid"}


class Expansion:
    """Expands variables of `graph`, given the `Terms` of each integrated value variable in `parameters`.

    Columns below `parameter_count` are integrated parameters. Column `parameter_count + i` is the square of element
    i of the concatenated `residuals`. `conditions` are the parameter checks under which the expansion holds.
    """

    def __init__(self, graph: FoldedGraph, parameters: dict[Any, Terms]) -> None:
        self.table = CoefficientTable()
        self.parameter_count = sum(terms.size for terms in parameters.values())
        self.residuals: list[Terms] = []
        self.conditions: list[Any] = []
        self._graph = graph
        self._integrated = frozenset(parameters)
        self._expanded = dict(parameters)
        self._rules: dict[str, Callable[[Apply, tuple[int, ...]], Terms]] = {
            **dict.fromkeys(_IDENTITY_OPERATIONS, self._expand_identity),
            **dict.fromkeys(["Add", "Sub", "Neg"], self._expand_addition),
            **dict.fromkeys(["Mul", "TrueDiv"], self._expand_product),
            **dict.fromkeys(["Dot", "StructuredDot"], self._expand_matrix_product),
            **dict.fromkeys(["CheckParameterValue", "Assert", "CheckAndRaise"], self._expand_check),
            "Switch": self._expand_switch,
            "Sum": self._expand_sum,
            "CumOp": self._expand_cumulative_sum,
            "SolveTriangular": self._expand_triangular_solve,
        }

    def expand(self, variable: Any) -> Terms:
        """Return `variable` as a sum of terms."""
        if variable not in self._expanded:
            self._expanded[variable] = self._apply_rule(variable)
        return self._expanded[variable]

    def _apply_rule(self, variable: Any) -> Terms:
        value = self._graph.get_value(variable)
        if isinstance(variable, Constant):
            return Terms.from_sparse(value) if sparse.issparse(value) else Terms.from_dense(np.asarray(value))
        if sparse.issparse(value) or not isinstance(variable.type, pt.TensorType):
            raise UnsupportedGraphError(f"{variable} is not a dense tensor")
        node, shape = variable.owner, np.shape(value)
        name = get_operation_name(node) if node and variable.dtype == "float64" else ""
        is_integrated = self._is_integrated(variable)
        if is_integrated and (base := _get_squared_base(node)) is not None and name:
            return self._register_squares(self.expand(base).broadcast_to(shape))
        try:
            if name in _COPYING_OPERATIONS:
                return self._expand_copy(node, variable.index)
            if name in self._rules and (is_integrated or name in _ALWAYS_EXPANDED):
                return self._rules[name](node, shape)
        except UnsupportedGraphError:
            if is_integrated:
                raise
        if is_integrated:
            raise UnsupportedGraphError(f"{node.op} is not linear")
        return self._register_input(variable, shape)

    def _is_integrated(self, variable: Any) -> bool:
        return not self._integrated.isdisjoint(self._graph.get_parameters(variable))

    def _register_input(self, tensor: Any, shape: tuple[int, ...]) -> Terms:
        node = tensor.owner
        is_square = node is not None and _get_squared_base(node) is not None
        is_nonnegative = is_square or (node is not None and get_operation_name(node) in _NONNEGATIVE_OPERATIONS)
        indices = self.table.add_input(tensor, shape, is_nonnegative or tensor.dtype == "bool")
        return Terms.from_dense(np.ones(shape), coefficients=indices)

    def _register_squares(self, base: Terms) -> Terms:
        if (base.columns >= self.parameter_count).any():
            raise UnsupportedGraphError("the degree exceeds 2")
        first_column = self.parameter_count + sum(residual.size for residual in self.residuals)
        self.residuals.append(base)
        return Terms.from_dense(np.ones(base.shape), columns=first_column + enumerate_elements(base.shape))

    def _expand_multiplier(self, variable: Any) -> Terms:
        """Return `variable`, which must be free of integrated parameters, with at most one term in each element."""
        if self._is_integrated(variable):
            raise UnsupportedGraphError("a multiplier depends on an integrated parameter")
        terms = self.expand(variable)
        return terms if np.diff(terms.elements).all() else self._register_input(variable, terms.shape)

    def _scale(self, terms: Terms, multiplier: Terms, operation: Callable[..., NDArray]) -> Terms:
        """Apply `operation` elementwise to `terms` and to a `multiplier` that broadcasts to their shape."""
        weights, coefficients = np.zeros(multiplier.shape), np.full(multiplier.shape, ONE)
        weights.flat[multiplier.elements] = multiplier.weights
        coefficients.flat[multiplier.elements] = multiplier.coefficients
        weights = operation(terms.weights, np.broadcast_to(weights, terms.shape).flat[terms.elements])
        coefficients = np.broadcast_to(coefficients, terms.shape).flat[terms.elements]
        coefficients = self.table.combine(operation, terms.coefficients, coefficients)
        return replace(terms, coefficients=coefficients, weights=weights).select(weights != 0)

    def _expand_identity(self, node: Apply, shape: tuple[int, ...]) -> Terms:
        return self.expand(node.inputs[-1]).broadcast_to(shape)

    def _expand_copy(self, node: Apply, output_index: int) -> Terms:
        """Run the operation on element indices, which shows where each element of its output comes from."""
        name = get_operation_name(node)
        sources = list(range(len(node.inputs)))[: _COPYING_OPERATIONS[name]]
        if name == "Join":  # In PyTensor 2 the axis is an input.
            sources = [index for index in sources if self._graph.get_shape(node.inputs[index])]
        is_static = all(isinstance(source, Constant) or index in sources for index, source in enumerate(node.inputs))
        if not is_static:
            raise UnsupportedGraphError(f"{node.op} has a variable index")
        values = [self._graph.get_value(source) for source in node.inputs]
        parts = [self.expand(node.inputs[index]) for index in sources]
        if not getattr(node.op, "set_instead_of_inc", True):
            return _expand_increment(node, values[2:], *parts)
        start = 0
        for index, part in zip(sources, parts, strict=True):
            values[index] = np.asarray(start + enumerate_elements(part.shape), dtype=float)
            start += part.size
        return concatenate_terms(parts).gather(np.asarray(evaluate_node(node, values)[output_index], dtype=int))

    def _expand_addition(self, node: Apply, shape: tuple[int, ...]) -> Terms:
        addends = [self.expand(source) for source in node.inputs]
        if get_operation_name(node) != "Add":
            addends[-1] = replace(addends[-1], weights=-addends[-1].weights)
        return add_terms(addends, shape)

    def _expand_product(self, node: Apply, shape: tuple[int, ...]) -> Terms:
        is_product = get_operation_name(node) == "Mul"
        first, *others = sorted(node.inputs, key=self._is_integrated, reverse=True) if is_product else node.inputs
        multipliers = [self._expand_multiplier(other) for other in others]
        terms = self.expand(first).broadcast_to(shape)
        for multiplier in multipliers:
            terms = self._scale(terms, multiplier, np.multiply if is_product else np.divide)
        return terms

    def _expand_switch(self, node: Apply, shape: tuple[int, ...]) -> Terms:
        condition, *branches = node.inputs
        if self._is_integrated(condition):
            raise UnsupportedGraphError("a condition depends on an integrated parameter")
        if isinstance(condition, Constant):
            masks = [Terms.from_dense(np.asarray(mask)) for mask in (condition.data != 0, condition.data == 0)]
        else:
            condition_shape = self._graph.get_shape(condition)
            masks = [self._register_input(test(condition, 0), condition_shape) for test in (pt.neq, pt.eq)]
        condition_count = len(self.conditions)
        parts = [self.expand(branch).broadcast_to(shape) for branch in branches]
        if len(self.conditions) > condition_count:
            raise UnsupportedGraphError("a parameter check applies to only one branch of a switch")
        return add_terms([self._scale(*pair, _apply_mask) for pair in zip(parts, masks, strict=True)], shape)

    def _expand_check(self, node: Apply, shape: tuple[int, ...]) -> Terms:
        if any(map(self._is_integrated, node.inputs[1:])):
            raise UnsupportedGraphError("a parameter check depends on an integrated parameter")
        self.conditions += node.inputs[1:]
        return self.expand(node.inputs[0])

    def _expand_sum(self, node: Apply, shape: tuple[int, ...]) -> Terms:
        terms = self.expand(node.inputs[0])
        axes = range(len(terms.shape)) if node.op.axis is None else node.op.axis
        destinations = np.expand_dims(enumerate_elements(shape), tuple(axes))
        return terms.scatter_add(np.broadcast_to(destinations, terms.shape), shape)

    def _expand_cumulative_sum(self, node: Apply, shape: tuple[int, ...]) -> Terms:
        if getattr(node.op, "mode", "") != "add":
            raise UnsupportedGraphError("a cumulative product is not linear")
        return replace(self.expand(node.inputs[0]), shape=shape).accumulate((node.op.axis or 0) % len(shape))

    def _expand_matrix_product(self, node: Apply, shape: tuple[int, ...]) -> Terms:
        is_left_integrated = self._is_integrated(node.inputs[0])
        matrix = self._expand_multiplier(node.inputs[is_left_integrated])
        terms = self.expand(node.inputs[not is_left_integrated])
        if not is_left_integrated:
            return replace(self._multiply_matrices(matrix, terms), shape=shape)
        transposed = self._multiply_matrices(_transpose(matrix), _transpose(terms))
        return replace(_transpose(transposed), shape=shape)

    def _expand_triangular_solve(self, node: Apply, shape: tuple[int, ...]) -> Terms:
        matrix, right_side = node.inputs
        if self._is_integrated(matrix):
            raise UnsupportedGraphError("a matrix to invert depends on an integrated parameter")
        solver = getattr(node.op, "core_op", node.op)
        options = {"lower": solver.lower, "unit_diagonal": solver.unit_diagonal, "check_finite": False}
        matrix_shape = self._graph.get_shape(matrix)
        identity = np.eye(matrix_shape[-1])
        if isinstance(matrix, Constant):
            inverse = Terms.from_dense(linalg.solve_triangular(matrix.data, identity, **options))
        else:
            symbolic = pt.linalg.solve_triangular(pt.as_tensor(matrix), pt.as_tensor(identity), b_ndim=2, **options)
            inverse = self._register_input(symbolic, matrix_shape)
        terms = self.expand(right_side)
        if solver.b_ndim == 1:
            terms = replace(terms, shape=(*terms.shape, 1))
        return replace(self._multiply_matrices(inverse, terms), shape=shape)

    def _multiply_matrices(self, matrix: Terms, terms: Terms) -> Terms:
        """Return `matrix @ terms`, visiting only the nonzero elements of `matrix`. Vectors become matrices."""
        matrix_shape = matrix.shape if len(matrix.shape) > 1 else (1, *matrix.shape)
        terms_shape = terms.shape if len(terms.shape) > 1 else (*terms.shape, 1)
        batch_shape = np.broadcast_shapes(matrix_shape[:-2], terms_shape[:-2])
        row_count, (inner_count, column_count) = matrix_shape[-2], terms_shape[-2:]
        matrix = replace(matrix, shape=matrix_shape).broadcast_to((*batch_shape, row_count, inner_count))
        require_term_count(len(matrix.elements) * column_count)
        rows, inner = np.divmod(matrix.elements, inner_count)
        sources = np.broadcast_to(enumerate_elements(terms_shape), (*batch_shape, inner_count, column_count))
        sources = sources.reshape(math.prod(batch_shape), inner_count, column_count)[rows // row_count, inner]
        multiplier = replace(matrix, shape=(len(rows), 1), elements=np.arange(len(rows)))
        products = self._scale(terms.gather(sources), multiplier, np.multiply)
        destinations = rows[:, None] * column_count + np.arange(column_count)
        return products.scatter_add(destinations, (*batch_shape, row_count, column_count))


def _expand_increment(node: Apply, indices: list[Any], base: Terms, increment: Terms) -> Terms:
    """Return `base` with `increment` added at `indices`, which must be distinct."""

    def scatter(values: NDArray) -> NDArray:
        return evaluate_node(node, [np.zeros(base.shape), np.asarray(values, dtype=float), *indices])[0].astype(int)

    if (scatter(np.ones(increment.shape)) > 1).any():
        raise UnsupportedGraphError(f"{node.op} has a repeated index")
    padded = concatenate_terms([Terms.from_dense(np.zeros(1)), increment])
    return add_terms([base, padded.gather(scatter(1 + enumerate_elements(increment.shape)))], base.shape)


def _get_squared_base(node: Apply) -> Any:
    """Return x if the node computes x² elementwise, and None otherwise."""
    name, base, last = get_operation_name(node), node.inputs[0], node.inputs[-1]
    is_second_power = name == "Pow" and isinstance(last, Constant) and np.all(last.data == 2)
    is_self_product = name == "Mul" and len(node.inputs) == 2 and base is last
    return base if name == "Sqr" or is_second_power or is_self_product else None


def _transpose(terms: Terms) -> Terms:
    return terms.gather(enumerate_elements(terms.shape).mT) if len(terms.shape) > 1 else terms


def _apply_mask(values: NDArray, mask: NDArray) -> NDArray:
    """Multiply by a mask of 0 and 1, where 0 also cancels NaN."""
    return np.where(mask, values, 0.0)
