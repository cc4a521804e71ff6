"""The variables x of a PyMC model that are jointly Gaussian given the others, θ, and their integral.

    log p(x | θ) + log p(y | x, θ) = c(θ) − ‖A(θ) x + b(θ)‖² / 2

With R the triangular factor of [A b], r its last diagonal entry and k the size of x,

    log p(y | θ) = c(θ) − r² / 2 − Σ log |Rⱼⱼ| + (k / 2) log 2π,   over j < k.

No sampled variable has an integrated ancestor, so the prior of θ is the one that the model states.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.transforms import ZeroSumTransform
from pytensor.graph import Apply
from pytensor.graph.traversal import ancestors

from validation.smc.expansion import Expansion
from validation.smc.folding import FoldedGraph, get_operation_name
from validation.smc.model_checks import check_priors_are_drawable
from validation.smc.rewrites import rebuild_graph
from validation.smc.sparse_qr import FillLimitError, SparseQR, compute_elimination_order
from validation.smc.terms import (
    OFFSET,
    ONE,
    Terms,
    UnsupportedGraphError,
    add_terms,
    concatenate_terms,
    enumerate_elements,
)

#: Distributions that can be Gaussian and that PyMC normalises. The expansion of the density decides whether one is.
_CANDIDATE_DISTRIBUTIONS = {"NormalRV", "MvNormalRV", "ZeroSumNormalRV", "RandomWalkRV", "AutoRegressiveRV"}
#: Matrices factorised together. More would not stay in the CPU cache.
LANE_COUNT = 64
#: Limit on the integrated parameters. The 4,000 posterior draws of this many take 1.6 GB.
MAX_LAYER_DIMENSION = 50_000


class GaussianLayer:
    """The integral over `variables`, as a function of the vector `inputs`, which is symbolic in the sampled values.

    `log_densities` are the variables of `graph` that add up to log p(x | θ) + log p(y | x, θ).
    """

    def __init__(self, model: pm.Model, variables: list[Any], graph: FoldedGraph, log_densities: list[Any]) -> None:
        self.variables = variables
        self._transforms = [model.rvs_to_transforms[variable] for variable in variables]
        values = [model.rvs_to_values[variable] for variable in variables]
        self.zero_point = {value.name: graph.get_value(value) for value in values}
        self._shapes = [graph.get_shape(value) for value in values]
        self._summed_axes = [_find_summed_axis(value, graph, log_densities) for value in values]
        self._starts = np.cumsum([0, *map(math.prod, self._shapes)])
        self.sizes = {variable.name: math.prod(shape) for variable, shape in zip(variables, self._shapes, strict=True)}
        self.dimension = int(self._starts[-1])
        if not 0 < self.dimension <= MAX_LAYER_DIMENSION:
            raise UnsupportedGraphError(f"dimension={self.dimension:,} is not from 1 to {MAX_LAYER_DIMENSION:,}")

        parameters = map(_build_parameter_terms, self._shapes, self._starts, self._summed_axes)
        expansion = Expansion(graph, dict(zip(values, parameters, strict=True)))
        total = concatenate_terms([expansion.expand(log_density) for log_density in log_densities])
        self._constant = total.select(total.columns == OFFSET)
        blocks = list(_build_residual_blocks(expansion, total.select(total.columns != OFFSET)))
        self._table = expansion.table
        is_valid = pt.all([np.array(True), *(pt.all(condition) for condition in expansion.conditions)])
        self.inputs = pt.concatenate([pt.cast(tensor, "float64").ravel() for tensor in [is_valid, *self._table.inputs]])

        rows = concatenate_terms(blocks)
        if not (np.isfinite(rows.weights).all() and np.isfinite(self._constant.weights).all()):
            raise UnsupportedGraphError("a constant is not finite")
        rows = rows.select(rows.columns != OFFSET)
        self._order = compute_elimination_order(rows.elements, rows.columns, self.dimension)
        # `OFFSET` indexes the last entry, so b becomes the last column.
        new_columns = np.append(self._order, self.dimension)
        rows = concatenate_terms(
            [_compress_rows(replace(block, columns=new_columns[block.columns])) for block in blocks]
        )
        self._qr = SparseQR.from_terms(rows.elements, rows.columns, rows.coefficients, rows.weights, self.dimension + 1)

    def limit_batch_size(self, batch_size: int, max_entry_count: int) -> int:
        """Return `batch_size`, lowered so that a batch has about `max_entry_count` coefficients or entries of R."""
        # Only `LANE_COUNT` factors exist at once, so the floor costs no memory, and it amortises the call overhead.
        factor_limit = max(max_entry_count // len(self._qr.factor_columns), 4 * LANE_COUNT)
        return max(1, min(batch_size, max_entry_count // len(self._table), factor_limit))

    def compute_log_likelihood(self, input_values: NDArray) -> NDArray:
        """Return log p(y | θ) for each row of `input_values`, which holds the value of `inputs` at one θ."""
        input_values = np.atleast_2d(input_values)  # It has no batch axis if it does not depend on θ.
        coefficients = self._table.evaluate(input_values[:, 1:])
        result = self._constant.weights @ coefficients[self._constant.coefficients]
        for lanes in _split_lanes(len(input_values)):
            factor = self._qr.factorise(coefficients[:, lanes])
            diagonal = factor[self._qr.factor_pointers[:-2]]
            result[lanes] -= np.log(np.abs(diagonal, out=diagonal), out=diagonal).sum(axis=0) + factor[-1] ** 2 / 2
        return np.where(input_values[:, 0], result + self.dimension * math.log(math.tau) / 2, -np.inf)

    def draw_posterior(self, input_values: NDArray, rng: np.random.Generator, draws: NDArray) -> None:
        """Fill `draws` with one flattened x from p(x | y, θ) for each row of `input_values`."""
        input_values = np.broadcast_to(input_values, (len(draws), input_values.shape[-1]))
        coefficients = self._table.evaluate(input_values[:, 1:])
        for lanes in _split_lanes(len(draws)):
            factor = self._qr.factorise(coefficients[:, lanes])
            solution = rng.standard_normal((self.dimension + 1, factor.shape[1]))
            solution[-1] = 1
            self._qr.solve(factor, solution)
            draws[lanes] = solution[self._order].T

    def split_draws(self, draws: NDArray) -> dict[str, NDArray]:
        """Return each variable on its own scale, from the result of `draw_posterior`."""
        named = {}
        for index, variable in enumerate(self.variables):
            values = draws[:, self._starts[index] : self._starts[index + 1]].reshape(len(draws), *self._shapes[index])
            if (axis := self._summed_axes[index]) is not None:
                values = np.diff(values, axis=axis + 1, prepend=0)
            if transform := self._transforms[index]:
                values = transform.backward(pt.as_tensor(values)).eval(mode="FAST_COMPILE")
            named[variable.name] = values
        return named


def find_gaussian_layer(model: pm.Model, log_likelihood: Any) -> GaussianLayer | None:
    """Return a maximal set of variables that are provably Gaussian given the rest, preferring large variables."""
    candidates = [variable for variable in model.free_RVs if _is_candidate(variable, model)]
    if not candidates:
        return None
    shapes = model.eval_rv_shapes()
    point = {value: np.zeros(shapes[value.name], dtype=value.dtype) for value in model.value_vars}
    log_priors = [_build_log_prior(variable, model) for variable in candidates]
    try:
        graph = FoldedGraph([log_likelihood, *log_priors], point)
    except UnsupportedGraphError:
        return None
    log_likelihood, *folded_priors = graph.outputs
    log_prior_of = dict(zip(candidates, folded_priors, strict=True))

    def build_layer(selected: set[Any]) -> GaussianLayer | None:
        sampled = [variable for variable in model.free_RVs if variable not in selected]
        if not selected.isdisjoint(ancestors(sampled, blockers=model.observed_RVs)):
            return None
        variables = [variable for variable in candidates if variable in selected]
        try:
            return GaussianLayer(model, variables, graph, [log_likelihood, *map(log_prior_of.get, variables)])
        except (UnsupportedGraphError, FillLimitError, RecursionError, np.linalg.LinAlgError):
            return None

    layer = build_layer(set(candidates))
    if layer is None:
        for variable in sorted(candidates, key=lambda variable: -point[model.rvs_to_values[variable]].size):
            selected: set[Any] = set(layer.variables if layer else [])
            if variable not in selected:
                family = {child for child in candidates if variable in ancestors([child], blockers=model.observed_RVs)}
                layer = build_layer(selected | family) or layer
    if layer and any(variable.owner.op.ndim_supp for variable in layer.variables):
        check_priors_are_drawable(model)  # A time series with a flat initial distribution is quadratic, and improper.
    return layer


def _is_candidate(variable: Any, model: pm.Model) -> bool:
    transform = model.rvs_to_transforms[variable]
    parts = ancestors([variable], blockers=[other for other in model.basic_RVs if other is not variable])
    return (
        type(variable.owner.op).__name__ in _CANDIDATE_DISTRIBUTIONS
        and (transform is None or isinstance(transform, ZeroSumTransform))
        # A custom initial or innovation density may be unnormalised, which only sampling it can show.
        and not any(
            "Custom" in type(part.owner.op).__name__ for part in parts if part.owner and part not in model.basic_RVs
        )
    )


def _build_log_prior(variable: Any, model: pm.Model) -> Any:
    """Return PyMC's log density of `variable`, in a form that `Expansion` can read."""
    distribution = type(variable.owner.op).__name__
    if distribution == "MvNormalRV" and model.rvs_to_transforms[variable] is None:
        # Given `tau`, `model.logp` would specialise the density to xᵀ tau x, which is not written with squares.
        return model.replace_rvs_by_values([pm.logp(variable, model.rvs_to_values[variable], warn_rvs=False)])[0]
    log_prior = model.logp(vars=[variable])
    if distribution == "ZeroSumNormalRV" and model.rvs_to_transforms[variable] is not None:
        return rebuild_graph([log_prior], _remove_zero_sum_check)[0]
    return log_prior


def _remove_zero_sum_check(node: Apply, inputs: list[Any]) -> list[Any]:
    """Copy the node, unless it is PyMC's check of a zero sum, which the transform guarantees."""
    if getattr(node.op, "msg", "") == "mean(value, axis=n_zerosum_axes) = 0":
        return inputs[:1]
    return node.clone_with_new_inputs(inputs, strict=False).outputs


def _find_summed_axis(value: Any, graph: FoldedGraph, log_densities: Sequence[Any]) -> int | None:
    """Return the axis along which the model takes a cumulative sum of `value`, as a non-centred random walk does."""
    for variable in ancestors(log_densities):
        is_sum = variable.owner and get_operation_name(variable.owner) == "CumOp"
        if is_sum and value in graph.get_parameters(variable) and 0 < value.ndim == len(graph.get_shape(variable)):
            return (variable.owner.op.axis or 0) % value.ndim
    return None


def _build_parameter_terms(shape: tuple[int, ...], first_column: int, summed_axis: int | None) -> Terms:
    """Return a variable in terms of its columns.

    With `summed_axis` the columns are its cumulative sums. The Jacobian is 1, and A is banded instead of triangular.
    """
    columns = first_column + enumerate_elements(shape)
    terms = Terms.from_dense(np.ones(shape), columns)
    if summed_axis is None:
        return terms
    previous_weights = np.where(np.indices(shape)[summed_axis] > 0, -1.0, 0.0)
    return add_terms([terms, Terms.from_dense(previous_weights, np.roll(columns, 1, summed_axis))], shape)


def _build_residual_blocks(expansion: Expansion, squares: Terms) -> Iterator[Terms]:
    """Yield the rows of [A b] for each squared tensor, given the non-constant terms of the log density."""
    is_square = squares.columns >= expansion.parameter_count
    is_concave = (squares.weights < 0) & expansion.table.is_nonnegative[squares.coefficients]
    if not (is_square & is_concave).all():
        raise UnsupportedGraphError("the log density has a linear term, or a square that may have a positive sign")
    first_column = expansion.parameter_count
    for residual in expansion.residuals:
        block_terms = squares.select(
            (first_column <= squares.columns) & (squares.columns < first_column + residual.size)
        )
        rows = residual.gather(block_terms.columns - first_column)
        coefficients = expansion.table.combine(
            _multiply_by_root, rows.coefficients, block_terms.coefficients[rows.elements]
        )
        yield replace(
            rows, coefficients=coefficients, weights=rows.weights * np.sqrt(-2 * block_terms.weights)[rows.elements]
        )
        first_column += residual.size


def _multiply_by_root(values: NDArray, precisions: NDArray) -> NDArray:
    return values * np.sqrt(precisions)


def _compress_rows(rows: Terms) -> Terms:
    """Return rows with the same sum of squares at every x and θ, and fewer terms if possible.

    With a column for each distinct pair of column and coefficient, the matrix is constant, so it is factorised once.
    """
    key_base = rows.coefficients.max(initial=0) + 1
    keys, pair_indices = np.unique(rows.columns * key_base + rows.coefficients, return_inverse=True)
    if not 0 < len(keys) < rows.size:
        return rows
    try:
        qr = SparseQR.from_terms(rows.elements, pair_indices, np.full(len(pair_indices), ONE), rows.weights, len(keys))
    except FillLimitError:
        return rows
    if len(qr.factor_columns) >= len(rows.weights):
        return rows
    weights = qr.factorise(np.ones((1, 1)))[:, 0]
    elements = np.repeat(np.arange(len(keys)), np.diff(qr.factor_pointers))
    columns, coefficients = np.divmod(keys[qr.factor_columns], key_base)
    return Terms((len(keys),), elements, columns, coefficients, weights).select(weights != 0)


def _split_lanes(count: int) -> Iterator[slice]:
    return (slice(start, start + LANE_COUNT) for start in range(0, count, LANE_COUNT))
