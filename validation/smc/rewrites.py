"""Rewrites that turn the graph of one point into that of a batch, in double precision, for NumPy to run."""

from collections.abc import Callable, Sequence
from typing import Any

import pytensor
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, FunctionGraph, rewrite_graph
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.link.vm import VMLinker
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

# In PyTensor 2 this rewrite raises on a batch of determinants.
UNBATCHABLE = ("slogdet_specialization",) if pytensor.__version__.startswith("2.") else ()
LKJ_DISTRIBUTIONS = {"LKJCorrRV", "_LKJCholeskyCovRV"}
_WIDER = {"int8": "int64", "int16": "int64", "int32": "int64", "float16": "float64", "float32": "float64"}


def rebuild_graph(outputs: Sequence[Any], visit: Callable[[Apply, list[Any]], Sequence[Any]]) -> list[Any]:
    """Copy the graph of `outputs` in topological order. `visit` maps a node and its new inputs to new outputs."""
    new: dict[Any, Any] = {}
    for node in toposort(outputs):
        inputs = [new.get(source, source) for source in node.inputs]
        new.update(zip(node.outputs, visit(node, inputs), strict=True))
    return [new.get(output, output) for output in outputs]


def upcast_node(node: Apply, inputs: list[Any]) -> list[Any]:
    """Rebuild `node` in 64 bits. PyTensor 2 stores 100 as int8, where 100 + 50 overflows, and 0.5 as float32."""
    if isinstance(node.op, Elemwise):
        return node.op.make_node(*(source.astype(_WIDER.get(source.dtype, source.dtype)) for source in inputs)).outputs
    if hasattr(node.op, "inner_outputs"):  # An inner graph has fixed its types.
        pairs = zip(inputs, node.inputs, strict=True)
        inputs = [new.astype(old.dtype) if isinstance(old, pt.TensorVariable) else new for new, old in pairs]
    return node.clone_with_new_inputs(inputs, strict=False).outputs


def inline_subgraphs(outputs: Sequence[Any]) -> list[Any]:
    """Return the outputs with each `OpFromGraph` replaced by its inner graph."""
    graph = FunctionGraph(outputs=list(outputs), copy_inputs=False, copy_orphans=False)
    in2out(_inline, ignore_newtrees=False).rewrite(graph)
    return graph.outputs


def vectorise_outputs(outputs: Sequence[Any], data: dict[Any, Any], batches: dict[Any, Any]) -> list[Any]:
    """Substitute `data` in `outputs`, and vectorise over `batches`, which have one more axis than their keys."""
    graph = FunctionGraph(
        outputs=clone_replace(rebuild_graph(outputs, upcast_node), data), copy_inputs=False, copy_orphans=False
    )
    # One point with invalid parameters must get −inf, and not raise for the whole batch.
    in2out(local_check_parameter_to_ninf_switch).rewrite(graph)
    rewrite_graph(graph, include=("ShapeOpt", "canonicalize", "stabilize"))
    in2out(_inline, ignore_newtrees=False).rewrite(graph)
    return vectorize_graph(graph.outputs, batches)


def vectorise_draws(draws: Sequence[Any], count: Any) -> list[Any] | None:
    """`count` independent copies of the draws, or None if one comes from a loop or from the user's own sampler."""
    batches: dict[Any, Any] = {}

    # The loop inside an LKJ draw cannot be vectorised, but with fixed parameters PyMC can draw the whole batch.
    def resize_lkj(node: Apply, inputs: list[Any]) -> list[Any]:
        outputs = list(node.clone_with_new_inputs(inputs, strict=False).outputs)
        if type(node.op).__name__ in LKJ_DISTRIBUTIONS and not _has_random_parameters(node):
            placeholder = outputs[-1].type()
            batches[placeholder] = change_dist_size(outputs[-1], (count,), expand=True)
            outputs[-1] = placeholder
        return outputs

    graph = FunctionGraph(outputs=rebuild_graph(draws, resize_lkj), copy_inputs=False, copy_orphans=False)
    in2out(_inline, ignore_newtrees=False).rewrite(graph)
    rewrite_graph(graph, include=("ShapeOpt", "canonicalize"))
    for node in graph.apply_nodes:
        is_random = any(isinstance(source.type, RandomType) for source in node.inputs)
        if is_random and (not isinstance(node.op, RandomVariable) or isinstance(node.op, CustomDistRV)):
            return None
    zero = pt.scalar(dtype="int8")

    # A random variable is drawn once for the whole batch, unless a parameter has the batch's axis.
    def add_batch_axis(node: Apply, inputs: list[Any]) -> list[Any]:
        if isinstance(node.op, RandomVariable):
            inputs[2] = inputs[2] + zero
        return node.clone_with_new_inputs(inputs, strict=False).outputs

    try:
        return vectorize_graph(
            rebuild_graph(graph.outputs, add_batch_axis), batches | {zero: pt.zeros((count,), dtype="int8")}
        )
    except ValueError:  # The size of one draw is computed from another.
        return None


def _has_random_parameters(node: Apply) -> bool:
    """Return whether an LKJ variable, or the distribution of its SDs, has a parameter that is itself drawn."""
    parameters = list(node.inputs)
    if type(node.op).__name__ == "_LKJCholeskyCovRV":
        parameters += parameters.pop().owner.inputs
    tensors = [parameter for parameter in parameters if not isinstance(parameter.type, RandomType)]
    return any(isinstance(leaf.type, RandomType) for leaf in graph_inputs(tensors))


def build_numpy_mode() -> Mode:
    linker = VMLinker(allow_gc=True, use_cloop=False, c_thunks=False, lazy=False)
    # In PyTensor 2, "local_usmm" searches for a BLAS library with the C compiler, and warns if there is none.
    mode = Mode(linker, "fast_run").excluding("fusion", "cxx_only", "BlasOpt", "local_usmm", "inplace", *UNBATCHABLE)
    return mode.including("random_make_inplace").register((in2out(_expand_softplus), 99))


def loops_in_python(op: Any) -> bool:
    """Whether NumPy lacks a routine that does this operation for a whole batch."""
    if isinstance(op, Elemwise):
        cheap = type(op.scalar_op).__name__ in ("Cast", "Second", "Identity")
        return not (cheap or op.nfunc_spec or getattr(op.scalar_op, "nfunc_spec", None))
    return isinstance(op, Blockwise) and not (op.gufunc_spec or getattr(op.core_op, "gufunc_spec", None))


@node_rewriter([OpFromGraph])
def _inline(_: FunctionGraph, node: Any) -> list[Any]:
    """Inline an `OpFromGraph`, which vectorisation would otherwise evaluate in a loop."""
    inner = node.op.fgraph.unfreeze() if hasattr(node.op.fgraph, "unfreeze") else node.op.fgraph  # PyTensor 3, 2
    return clone_replace(inner.outputs, dict(zip(inner.inputs, node.inputs, strict=True)))


@node_rewriter([pt.softplus])
def _expand_softplus(_: FunctionGraph, node: Any) -> list[Any]:
    """Express softplus, which every bounded variable uses, in operations that NumPy implements."""
    (x,) = node.inputs
    return [pt.cast(pt.maximum(x, 0) + pt.log1p(pt.exp(-pt.abs(x))), node.outputs[0].dtype)]
