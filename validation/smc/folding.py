"""Constant folding of a log density, which also records each variable's shape and the parameters that it depends on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.compile import SharedVariable
from pytensor.graph import Apply
from pytensor.graph.basic import Constant
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.type import RandomType

from validation.smc.rewrites import inline_subgraphs, rebuild_graph, upcast_node
from validation.smc.terms import UnsupportedGraphError

#: Operations whose output shape does not depend on the values of their integer or boolean inputs.
_STATIC_SHAPE_OPERATIONS = Elemwise, DimShuffle, CAReduce, CheckAndRaise, MakeVector, ScalarFromTensor
#: Operations whose output shape depends on the values of a floating-point input.
_DYNAMIC_SHAPE_OPERATIONS = {"ARange", "Nonzero", "Unique"}


class FoldedGraph:
    """`outputs` is a copy of a graph in which data, shapes and all that follows from them are constants.

    The graph is evaluated once at `point`. Values that depend on `point` are used for their shapes alone.
    """

    def __init__(self, outputs: Sequence[Any], point: dict[Any, NDArray]) -> None:
        shared = [leaf for leaf in graph_inputs(outputs) if isinstance(leaf, SharedVariable)]
        if any(isinstance(leaf.type, RandomType) for leaf in shared):
            raise UnsupportedGraphError("the log density is random")
        self._values = dict(point)
        self._parameters = {value: frozenset([value]) for value in point}
        data: dict[Any, Any] = {leaf: leaf.type.make_constant(leaf.get_value()) for leaf in shared}
        self.outputs = rebuild_graph(
            inline_subgraphs(clone_replace(rebuild_graph(outputs, upcast_node), data)), self._fold_node
        )

    def get_value(self, variable: Any) -> Any:
        return variable.data if isinstance(variable, Constant) else self._values[variable]

    def get_shape(self, variable: Any) -> tuple[int, ...]:
        return np.shape(self.get_value(variable))

    def get_parameters(self, variable: Any) -> frozenset[Any]:
        """Return the value variables on which `variable` depends."""
        return self._parameters.get(variable, frozenset())

    def _fold_node(self, node: Apply, inputs: list[Any]) -> list[Any]:
        name = get_operation_name(node)
        if name in ("Shape", "Shape_i", "Second"):  # These read only the shape of their first input.
            inputs[0] = inputs[0].type.make_constant(self.get_value(inputs[0]))
        if isinstance(node.op, CheckAndRaise):
            if all(isinstance(condition, Constant) and np.all(condition.data) for condition in inputs[1:]):
                return inputs[:1]
            return self._record_node(node, inputs, [self.get_value(inputs[0])])
        values = evaluate_node(node, [self.get_value(source) for source in inputs])
        varying = [source for source in inputs if not isinstance(source, Constant)]
        if not varying:
            return [output.type.make_constant(value) for output, value in zip(node.outputs, values, strict=True)]
        has_index = any(not getattr(source.type, "dtype", "").startswith("float") for source in varying)
        if name in _DYNAMIC_SHAPE_OPERATIONS or (has_index and not isinstance(node.op, _STATIC_SHAPE_OPERATIONS)):
            raise UnsupportedGraphError(f"the shape of {name} may depend on a parameter")
        return self._record_node(node, inputs, values)

    def _record_node(self, node: Apply, inputs: list[Any], values: list[Any]) -> list[Any]:
        outputs = node.clone_with_new_inputs(inputs, strict=False).outputs
        self._values.update(zip(outputs, values, strict=True))
        self._parameters.update(dict.fromkeys(outputs, frozenset().union(*map(self.get_parameters, inputs))))
        return outputs


def get_operation_name(node: Apply) -> str:
    """Return the class name of the node's operation, or "" if it is not PyTensor's or PyMC's own.

    An elementwise operation has the name of its scalar one. A batched product or solve has that of its core one.
    """
    operation = node.op.scalar_op if isinstance(node.op, Elemwise) else node.op
    if isinstance(operation, Blockwise) and type(operation.core_op).__name__ in ("Dot", "SolveTriangular"):
        operation = operation.core_op
    return type(operation).__name__ if type(operation).__module__.startswith(("pytensor.", "pymc.")) else ""


def evaluate_node(node: Apply, values: Sequence[Any]) -> list[Any]:
    """Run the node's Python implementation on `values`."""
    # A fresh node has distinct inputs even where the original repeats one.
    node = Apply(node.op, [source.type() for source in node.inputs], [output.type() for output in node.outputs])
    storage: dict[Any, Any] = {source: [value] for source, value in zip(node.inputs, values, strict=True)}
    storage |= {output: [None] for output in node.outputs}
    try:
        node.op.make_thunk(node, storage, {variable: [True] for variable in storage}, [], impl="py")()
    except Exception as error:  # A user's operation may raise anything at an arbitrary point.
        raise UnsupportedGraphError(f"{node.op} cannot be evaluated: {error}") from error
    return [storage[output][0] for output in node.outputs]
