"""A PyMC model as compiled functions of a batch of points, shared by all models of the same structure.

The functions run on NumPy, which is ready in a fraction of a second. Machine code from PyTensor's default
backend is faster but takes many seconds to build, so it is built only for a run long enough to repay that.
"""

import hashlib
import pickle
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode, get_default_mode
from pytensor.graph.basic import Constant, equal_computations
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.link.vm import VMLinker
from pytensor.tensor.random.type import RandomType

from validation.smc import priors
from validation.smc.rewrites import UNBATCHABLE, build_numpy_mode, loops_in_python, vectorise_draws, vectorise_outputs

_cache: deque["CompiledGraphs"] = deque(maxlen=16)


def build_log_likelihood(model: pm.Model) -> Any:
    """Return the symbolic log density of the observed variables, plus the potentials."""
    data_terms = model.observed_RVs + model.potentials
    return model.logp(vars=data_terms) if data_terms else pt.zeros(())


class Graphs:
    """The symbolic log densities, prior draws and natural values of `variables`, and the `pm.Data` they read.

    `likelihood` is the log likelihood, or the vector from which a `GaussianLayer` computes it.
    """

    def __init__(self, model: pm.Model, variables: list[Any], likelihood: Any) -> None:
        self.values = [model.rvs_to_values[variable] for variable in variables]
        self.densities = [priors.build_log_prior(model, variables), likelihood]
        if any(isinstance(leaf.type, RandomType) for leaf in graph_inputs(self.densities)):
            raise ValueError("the model's log density is itself random, as with pm.Minibatch or pm.Simulator")
        self.draws = priors.build_prior_draws(model, variables)
        self.natural = model.replace_rvs_by_values(variables)
        self.centred = priors.find_centred_variables(model, variables)
        self.outputs = [*self.densities, *self.draws, *self.natural]
        shared = [leaf for leaf in graph_inputs(self.outputs) if isinstance(leaf, SharedVariable)]
        self.data = [leaf for leaf in shared if not isinstance(leaf.type, RandomType)]
        self.leaves = [*self.values, *shared]
        # A constant shares memory with the user's array, so it can change after its value has been compiled in.
        self.constants = hashlib.sha256(b"".join(map(pickle.dumps, _iterate_constants(self.outputs)))).digest()

    def compile(self) -> "CompiledGraphs":
        for cached in list(_cache):
            if self._matches(cached.graphs):
                return cached
        compiled = CompiledGraphs(self)
        _cache.append(compiled)
        return compiled

    def _matches(self, other: "Graphs") -> bool:
        return (
            self.constants == other.constants
            and [leaf.type for leaf in self.leaves] == [leaf.type for leaf in other.leaves]
            and len(self.outputs) == len(other.outputs)
            and equal_computations(self.outputs, other.outputs, self.leaves, other.leaves)
        )


def _iterate_constants(outputs: Sequence[Any]) -> Iterator[Any]:
    for variable in ancestors(outputs):
        if isinstance(variable, Constant) and hasattr(variable.data, "dtype"):
            yield variable.data
        elif variable.owner:
            yield from _iterate_constants(getattr(variable.owner.op, "inner_outputs", []))


class CompiledGraphs:
    """Functions that take the data as arguments. Hold `lock` to call one: they keep their working arrays."""

    def __init__(self, graphs: Graphs) -> None:
        self.graphs = graphs
        self.lock = threading.Lock()
        data: dict[Any, Any] = {leaf: leaf.type() for leaf in graphs.data}
        batches = {value: pt.tensor(dtype=value.dtype, shape=(None, *value.type.shape)) for value in graphs.values}
        self._inputs = [*batches.values(), *data.values()]
        self._densities = vectorise_outputs(graphs.densities, data, batches)

        self.in_numpy = self._compile_function(self._densities, build_numpy_mode())
        final = self.in_numpy.maker.fgraph
        self.loops_in_python = any(loops_in_python(node.op) for node in final.apply_nodes)
        keep_all = Mode(VMLinker(allow_gc=False, use_cloop=False, c_thunks=False, lazy=False), "None")
        self._traced = pytensor.function(final.inputs, final.outputs, mode=keep_all, on_unused_input="ignore")
        self.natural = self._compile_function(vectorise_outputs(graphs.natural, data, batches), Mode("py", "None"))
        self.location_and_log_scale = {
            index: self._compile_function(vectorise_outputs(pair, data, batches), build_numpy_mode())
            for index, pair in graphs.centred.items()
        }

        count = pt.lscalar()
        one = clone_replace(graphs.draws, data)
        many = vectorise_draws(one, count)
        self._draws_one_by_one = many is None
        # PyTensor compiles the body of a loop to C, which takes longer than running it once for each batch.
        with pytensor.config.change_flags(cxx="" if many else pytensor.config.cxx):
            self._draw = pm.compile(
                [count, *data.values()], many or one, mode=build_numpy_mode(), on_unused_input="ignore"
            )

    @cached_property
    def in_machine_code(self) -> Any:
        return self._compile_function(self._densities, get_default_mode().excluding(*UNBATCHABLE))

    def draw(self, count: int, data: list[NDArray], rng: np.random.Generator) -> list[NDArray]:
        """Return `count` prior draws, as one array for each variable."""
        for stream in self._draw.get_shared():
            stream.set_value(np.random.default_rng(rng.integers(2**63)), borrow=True)
        if not self._draws_one_by_one:
            return self._draw(count, *data)
        return [np.array(draws) for draws in zip(*(self._draw(1, *data) for _ in range(count)), strict=True)]

    def measure_width(self, one_point: list[NDArray], data: list[NDArray]) -> int:
        """Return the largest number of elements that one more point adds to any intermediate array."""
        sizes = []
        for count in (1, 2):
            self._traced(*(np.repeat(value, count, axis=0) for value in one_point), *data)
            sizes.append(np.array([np.size(cell[0]) for cell in self._traced.vm.storage_map.values()]))
        self._traced.free()
        return max(1, int((sizes[1] - sizes[0]).max()))

    def _compile_function(self, outputs: list[Any], mode: Mode) -> Any:
        return pytensor.function(self._inputs, outputs, mode=mode, on_unused_input="ignore")
