"""The samplers' interface to a model: log densities and prior draws, on flat unconstrained vectors."""

import math
import sys

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from validation.smc.gaussian_layer import GaussianLayer, find_gaussian_layer
from validation.smc.graphs import Graphs, build_log_likelihood
from validation.smc.model_checks import check_model, check_priors_are_drawable, find_undefined_term

MAX_DIMENSION = 500
#: Numbers in the largest working array of one batch. It bounds memory.
BATCH_NUMBERS = 2**18
#: Array elements to evaluate in NumPy before compiling machine code. Each takes a few seconds.
NUMPY_NUMBERS = 400_000_000
#: A transform takes a coordinate of this size to within 1e-8 of a bound, and twice it to within rounding.
EXTREME_COORDINATE = 18.0
#: A tail with a smaller fraction of the draws is treated as having no mass beyond it. Empirical.
NEGLIGIBLE_FRACTION = 1e-3
#: Variables of up to this size count as hyperparameters, up to this many numbers in all. Both are empirical.
HYPERPARAMETER_SIZE, MAX_HYPERPARAMETERS = 3, 8


class Target:
    """`evaluations` counts the points evaluated, and `undefined` those whose density was NaN or +inf.

    With `marginalise`, the vectors hold only `variables`, and the likelihood is integrated over `layer.variables`.
    """

    def __init__(self, model: pm.Model, marginalise: bool = False) -> None:
        check_model(model)
        log_likelihood = build_log_likelihood(model)
        self.layer: GaussianLayer | None = find_gaussian_layer(model, log_likelihood) if marginalise else None
        self.variables = [
            variable for variable in model.free_RVs if not self.layer or variable not in self.layer.variables
        ]
        graphs = Graphs(model, self.variables, self.layer.inputs if self.layer else log_likelihood)
        self._model = model
        self._data = [leaf.get_value() for leaf in graphs.data]
        self._values = graphs.values
        self._undefined_point: NDArray | None = None
        self.names = [variable.name for variable in self.variables]
        self._overflowing_names: set[str] = set()
        self.evaluations = 0
        self.undefined = 0
        try:
            self._compiled = graphs.compile()
            with self._compiled.lock:
                sample = self._compiled.draw(1, self._data, np.random.default_rng(0))
        except Exception:
            check_priors_are_drawable(model)
            raise
        self._shapes = [value.shape[1:] for value in sample]
        sizes = np.array([math.prod(shape) for shape in self._shapes], dtype=int)
        self.dimension = int(sizes.sum())
        if self.dimension > MAX_DIMENSION or not (self.dimension or self.layer):
            raise ValueError(
                f"the model has {self.dimension} parameters to sample, and must have 1 to {MAX_DIMENSION}; "
                f"marginalise={marginalise} integrated {self.layer.dimension if self.layer else 0} Gaussian ones"
            )
        self._columns = [slice(stop - size, stop) for size, stop in zip(sizes, np.cumsum(sizes), strict=True)]
        self._transforms = [model.rvs_to_transforms[variable] for variable in self.variables]
        self._is_transformed = np.repeat(np.array([step is not None for step in self._transforms], bool), sizes)
        custom = [repr(v.name) for v in model.free_RVs if "Custom" in type(v.owner.op).__name__]
        self.custom_priors = " and ".join(custom) or "any prior of your own"
        self.is_centred = bool(graphs.centred)
        # PyMC includes the density of a multivariate variable's missing part under its observed part.
        self.prior_matches_draws = not any("PartialObserved" in type(v.owner.op).__name__ for v in model.free_RVs)

        is_small = np.repeat(sizes, sizes) <= HYPERPARAMETER_SIZE
        # A model's only variable is not a hyperparameter unless it is bounded.
        small = np.flatnonzero(is_small & (len(sizes) > 1 or self._is_transformed))
        scales_first = small[np.argsort(~self._is_transformed[small], kind="stable")]
        self.hyperparameters = scales_first[:MAX_HYPERPARAMETERS]
        self.scales = int(self._is_transformed[self.hyperparameters].sum())

        with self._compiled.lock:
            width = self._compiled.measure_width(self._split(np.zeros((1, self.dimension))), self._data)
        self.batch_size = max(1, BATCH_NUMBERS // width)
        if self.layer:
            self.batch_size = self.layer.limit_batch_size(self.batch_size, BATCH_NUMBERS)
        # An operation that loops in Python costs about as much as a thousand numbers, or fifty times its own.
        cost = 1000 + 50 * width if self._compiled.loops_in_python else width
        self._numpy_evaluations = NUMPY_NUMBERS // cost

    def disable_machine_code(self) -> None:
        """Evaluate in NumPy for the whole run, since compilation to machine code cannot be interrupted."""
        self._numpy_evaluations = sys.maxsize

    def draw_prior(self, count: int, rng: np.random.Generator) -> NDArray:
        """Return up to `count` prior draws, omitting those that overflow or underflow."""
        with self._compiled.lock:
            draws = self._compiled.draw(count, self._data, rng)
        points = np.concatenate([values.reshape(count, -1) for values in draws], axis=1, dtype=float)
        is_finite = np.ones(count, dtype=bool)
        for name, columns, transform in zip(self.names, self._columns, self._transforms, strict=True):
            is_overflow = is_finite & ~np.isfinite(points[:, columns]).all(axis=1)
            if not is_overflow.any():
                continue
            overflowed = points[is_overflow]
            has_ordinary_parents = (np.abs(overflowed[:, : columns.start]) < EXTREME_COORDINATE).all(axis=1)
            if (
                getattr(transform, "name", "") == "interval"
                and np.isnan(overflowed[has_ordinary_parents, columns]).any()
            ):
                raise ValueError(f"draws of {name!r} fall outside its transform, so its prior is not normalised")
            self._overflowing_names.add(name)
            is_finite &= ~is_overflow
        return points[is_finite]

    def compute_log_densities(self, points: NDArray) -> tuple[NDArray, NDArray]:
        """Return the log prior, with the transforms' Jacobian, and the log likelihood, with any `Potential`."""
        log_densities = np.empty((2, len(points)))
        for start in range(0, len(points), self.batch_size):
            rows = slice(start, start + self.batch_size)
            with self._compiled.lock:
                use_numpy = self.evaluations + start < self._numpy_evaluations
                densities = self._compiled.in_numpy if use_numpy else self._compiled.in_machine_code
                log_densities[0, rows], likelihood = densities(*self._split(points[rows]), *self._data)
            log_densities[1, rows] = self.layer.compute_log_likelihood(likelihood) if self.layer else likelihood
        impossible = log_densities[0] == -np.inf
        undefined = ~(log_densities < np.inf).all(axis=0) & ~impossible
        log_densities[:, impossible | undefined] = -np.inf
        self.evaluations += len(points)
        if undefined.any():
            # Overflow far out on a transformed scale is not a model error; see `find_overflowing_variable`.
            invalid_points = points[undefined]
            invalid_points = invalid_points[
                (np.abs(invalid_points[:, self._is_transformed]) < 2 * EXTREME_COORDINATE).all(axis=1)
            ]
            self.undefined += len(invalid_points)
            self._undefined_point = invalid_points[0] if len(invalid_points) else self._undefined_point
        return log_densities[0], log_densities[1]

    def compute_log_posterior(self, points: NDArray) -> NDArray:
        """Return the unnormalised log posterior density at `points`."""
        return np.add(*self.compute_log_densities(points))

    def to_non_centred(self, points: NDArray) -> tuple[NDArray, NDArray]:
        """Return `points` with each centred variable standardised by its prior, and the log Jacobian."""
        standard = points.copy()
        log_jacobian = np.zeros(len(points))
        for index in self._compiled.location_and_log_scale:
            location, log_scale = self._compute_location_and_log_scale(index, points)
            columns = self._columns[index]
            standard[:, columns] = (points[:, columns] - location) * np.exp(-log_scale)
            log_jacobian -= log_scale.sum(axis=1)
        return standard, log_jacobian

    def to_centred(self, standard: NDArray) -> NDArray:
        """Invert `to_non_centred`, transforming parents before their children."""
        points = standard.copy()
        for index in self._compiled.location_and_log_scale:
            location, log_scale = self._compute_location_and_log_scale(index, points)
            columns = self._columns[index]
            points[:, columns] = location + np.exp(log_scale) * standard[:, columns]
        return points

    def to_natural_scale(self, points: NDArray) -> dict[str, NDArray]:
        """Return the constrained value of each variable at `points`."""
        with self._compiled.lock:
            return dict(zip(self.names, self._compiled.natural(*self._split(points), *self._data), strict=True))

    def draw_integrated(self, points: NDArray, rng: np.random.Generator) -> dict[str, NDArray]:
        """Return one draw of each integrated variable from its conditional posterior at each of `points`."""
        if not self.layer:
            return {}
        draws = np.empty((len(points), self.layer.dimension))
        for start in range(0, len(points), self.batch_size):
            rows = slice(start, start + self.batch_size)
            with self._compiled.lock:
                _, input_values = self._compiled.in_numpy(*self._split(points[rows]), *self._data)
            self.layer.draw_posterior(input_values, rng, draws[rows])
        return self.layer.split_draws(draws)

    def find_overflowing_variable(self, posterior: NDArray) -> str:
        """Return the variable whose `posterior` extends to where its density or draws overflow float64, if any."""
        is_far = (np.abs(posterior) > EXTREME_COORDINATE) & self._is_transformed
        is_in_long_tail = is_far & (np.abs(posterior - np.median(posterior, axis=0)) > EXTREME_COORDINATE)
        for name, columns in zip(self.names, self._columns, strict=True):
            if name in self._overflowing_names and is_in_long_tail[:, columns].any(axis=1).mean() > NEGLIGIBLE_FRACTION:
                return name
            farther = posterior[is_far[:, columns].any(axis=1)]
            farther[:, columns] *= 2
            if np.isinf(self.compute_log_posterior(farther)).sum() > NEGLIGIBLE_FRACTION * len(posterior):
                return name
        return ""

    def find_variable_rounded_to_bound(self, posterior: NDArray, prior_draws: NDArray) -> str:
        """Return the variable whose `posterior` concentrates at a bound to which `prior_draws` round, if any."""
        for coordinate in np.flatnonzero(self._is_transformed):
            values, counts = np.unique(prior_draws[:, coordinate], return_counts=True)
            # No continuous prior gives one double three times.
            for bound in values[counts >= 3]:
                if np.isclose(posterior[:, coordinate], bound, rtol=1e-9, atol=1e-9).mean() > NEGLIGIBLE_FRACTION:
                    return self.get_variable_name(int(coordinate))
        return ""

    def find_collapsed_variable(self, points: NDArray) -> str:
        """Return the centred variable whose scale at `points` is below the rounding error of its location, if any."""
        for index in self._compiled.location_and_log_scale:
            location, log_scale = self._compute_location_and_log_scale(index, points)
            # A density needs a few digits of the deviation, and a square of the scale that does not underflow.
            resolution = np.maximum(100 * np.spacing(np.abs(location)), 1e-150)
            if (log_scale < np.log(resolution)).any(axis=1).mean() > NEGLIGIBLE_FRACTION:
                return self.names[index]
        return ""

    def get_variable_name(self, coordinate: int) -> str:
        return next(name for name, columns in zip(self.names, self._columns, strict=True) if coordinate < columns.stop)

    def describe_undefined_term(self, point: NDArray | None = None) -> str:
        """Name the term with no finite log density at `point`, by default the latest undefined point."""
        point = self._undefined_point if point is None else point
        if point is None:
            return ""
        values = zip(self._values, self._split(point[None]), strict=True)
        named = {value.name: np.asarray(batch[0]) for value, batch in values}
        return find_undefined_term(self._model, named | (self.layer.zero_point if self.layer else {}))

    def _compute_location_and_log_scale(self, index: int, points: NDArray) -> list[NDArray]:
        with self._compiled.lock:
            pair = self._compiled.location_and_log_scale[index](*self._split(points), *self._data)
        shape = len(points), *self._shapes[index]
        return [np.broadcast_to(part, shape).reshape(len(points), math.prod(shape[1:])) for part in pair]

    def _split(self, points: NDArray) -> list[NDArray]:
        return [
            np.ascontiguousarray(points[:, columns], dtype=value.dtype).reshape(len(points), *shape)
            for columns, shape, value in zip(self._columns, self._shapes, self._values, strict=True)
        ]
