"""A traced JAX function as an ONNX graph, with one open size: the batch.

It covers the primitives that the pose models use. The converters on PyPI hold Orbax back.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

from jaxpose.errors import UserError

OPSET = 18

type Value = str | np.ndarray  # a tensor's name, or a constant

_SAME = {
    **{x: x.capitalize() for x in ("add", "sub", "mul", "div", "max", "min", "neg", "abs", "sign")},
    **{x: x.capitalize() for x in ("exp", "log", "erf", "sqrt", "tanh", "and", "or", "not")},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    **{"logistic": "Sigmoid", "stop_gradient": "Identity", "copy": "Identity"},
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax"}
_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def to_onnx(traced: Any, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.ModelProto:
    """`traced` is a closed jaxpr. The first axis of its first input is the batch."""
    graph = _Graph(traced.in_avals[0].shape[0], inputs[0])
    for name, value in zip(outputs, graph.run(traced, inputs), strict=True):
        graph.nodes.append(helper.make_node("Identity", [graph.named(value)], [name]))

    def described(names: Sequence[str], arrays: Sequence[Any]) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, _type(x.dtype), ["batch", *x.shape[1:]])
            for name, x in zip(names, arrays, strict=True)
        ]

    ends = described(inputs, traced.in_avals), described(outputs, traced.out_avals)
    return helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "jaxpose", *ends, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="jaxpose",
    )


class _Graph:
    """Each public method below `run` converts the primitive of its name."""

    def __init__(self, batch: Any, first_input: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._numbers, self._batch = itertools.count(), batch
        self._batch_size = self.node("Shape", first_input, end=1)

    def named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{next(self._numbers)}"
        array = np.array(value, np.int64) if isinstance(value, list | tuple) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        name = f"{kind.lower()}_{next(self._numbers)}"
        self.nodes.append(helper.make_node(kind, [*map(self.named, inputs)], [name], **attributes))
        return name

    def run(self, traced: Any, arguments: Sequence[Value]) -> list[Value]:
        known: dict[Any, Value] = dict(zip(traced.jaxpr.invars, arguments, strict=True))
        known |= dict(zip(traced.jaxpr.constvars, map(np.asarray, traced.consts), strict=True))

        def read(x: Any) -> Value:
            return np.asarray(x.val, x.aval.dtype) if isinstance(x, core.Literal) else known[x]

        for step in _needed(traced.jaxpr):
            results = self._step(step, [*map(read, step.invars)])
            known |= zip(
                step.outvars, results if isinstance(results, list) else [results], strict=True
            )
        return [*map(read, traced.jaxpr.outvars)]

    def _step(self, step: Any, inputs: list[Value]) -> Any:
        name, settings = step.primitive.name, step.params
        if inner := settings.get("jaxpr") or settings.get("call_jaxpr"):
            return self.run(inner, inputs)
        sized = all(isinstance(n, int) for x in step.outvars for n in x.aval.shape)
        if sized and not any(isinstance(x, str) for x in inputs):
            return jax.tree.map(np.asarray, step.primitive.bind(*inputs, **settings))
        if name in _SAME:
            return self.node(_SAME[name], *inputs)
        if name in _REDUCTIONS:
            axes = settings["axes"]
            return self.node(_REDUCTIONS[name], *inputs, axes, keepdims=0) if axes else inputs[0]
        if name in ("reshape", "squeeze", "expand_dims"):
            return self._reshaped(inputs[0], step.outvars[0].aval.shape)
        if not hasattr(self, name):
            raise _unsupported(name)
        return getattr(self, name)(step, *inputs, **settings)

    def _reshaped(self, x: Value, shape: Sequence[Any]) -> Value:
        sizes = [n if isinstance(n, int) else -1 for n in shape]
        return self.node("Reshape", x, sizes) if isinstance(x, str) else x.reshape(sizes)

    def _permuted(self, x: Value, order: Sequence[int]) -> Value:
        if not isinstance(x, str):
            return x.transpose(order)
        return x if sorted(order) == list(order) else self.node("Transpose", x, perm=order)

    def transpose(self, step: Any, x: Value, permutation: Any) -> Value:
        return self._permuted(x, permutation)

    def broadcast_in_dim(self, step: Any, x: Value, shape: Any, **settings: Any) -> Value:
        sizes = dict(zip(settings["broadcast_dimensions"], step.invars[0].aval.shape, strict=True))
        x = self._reshaped(x, before := [sizes.get(axis, 1) for axis in range(len(shape))])
        if before == list(shape):
            return x
        parts = (
            [n] if isinstance(n, int) else self.node("Mul", self._batch_size, [n // self._batch])
            for n in shape
        )
        return self.node("Expand", x, self.node("Concat", *parts, axis=0))

    def convert_element_type(self, step: Any, x: Value, new_dtype: Any, **_: Any) -> Value:
        return self.node("Cast", x, to=_type(new_dtype))

    def ne(self, step: Any, a: Value, b: Value) -> Value:
        return self.node("Not", self.node("Equal", a, b))

    def rem(self, step: Any, a: Value, b: Value) -> Value:
        return self.node("Mod", a, b, fmod=1)

    def rsqrt(self, step: Any, x: Value, **_: Any) -> Value:
        return self.node("Reciprocal", self.node("Sqrt", x))

    def select_n(self, step: Any, which: Value, false: Value, true: Value) -> Value:
        return self.node("Where", which, true, false)

    def argmax(self, step: Any, x: Value, axes: Any, index_dtype: Any) -> Value:
        index = self.node("ArgMax", x, axis=axes[0], keepdims=0)
        return self.convert_element_type(step, index, index_dtype)

    def concatenate(self, step: Any, *parts: Value, dimension: int) -> Value:
        return self.node("Concat", *parts, axis=dimension)

    def stack(self, step: Any, *parts: Value, axis: int) -> Value:
        return self.node("Concat", *(self.node("Unsqueeze", x, [axis]) for x in parts), axis=axis)

    def unstack(self, step: Any, x: Value, axis: int) -> list[Value]:
        return [self.node("Gather", x, np.int64(i), axis=axis) for i in range(len(step.outvars))]

    def split(self, step: Any, x: Value, sizes: Any, axis: int) -> list[Value]:
        ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [self.node("Slice", x, [start], [end], [axis]) for start, end in ends]

    def slice(
        self, step: Any, x: Value, start_indices: Any, limit_indices: Any, strides: Any
    ) -> Value:
        ends = [n if isinstance(n, int) else 2**62 for n in limit_indices]
        axes = list(range(len(ends)))
        return self.node("Slice", x, start_indices, ends, axes, strides or [1] * len(axes))

    def rev(self, step: Any, x: Value, dimensions: Any) -> Value:
        backwards = [-1] * len(dimensions)
        return self.node("Slice", x, backwards, [-(2**62)] * len(dimensions), dimensions, backwards)

    def pad(self, step: Any, x: Value, value: Value, padding_config: Any) -> Value:
        before, after, between = zip(*padding_config, strict=True)
        if any(between):
            raise _unsupported("padding between values")
        return self.node("Pad", x, before + after, value)

    def gather(
        self, step: Any, x: Value, indices: Value, dimension_numbers: Any, **_: Any
    ) -> Value:
        """Only as `take` along one axis, with constant indices."""
        axes = dimension_numbers.start_index_map
        if isinstance(indices, str) or indices.shape[1:] != (1,):
            raise _unsupported("this kind of indexing")
        return self.node("Gather", x, indices[:, 0], axis=axes[0])

    def dot_general(self, step: Any, *pair: Value, dimension_numbers: Any, **_: Any) -> Value:
        (summed, shared), matrices = dimension_numbers, []
        for side, x in enumerate(pair):
            shape = step.invars[side].aval.shape
            free = [axis for axis in range(len(shape)) if axis not in summed[side] + shared[side]]
            groups = (summed[side], free) if side else (free, summed[side])
            groups = [*([axis] for axis in shared[side]), *groups]
            x = self._permuted(x, [axis for group in groups for axis in group])
            sizes = [math.prod(shape[axis] for axis in group) for group in groups]
            matrices.append(self._reshaped(x, sizes))
        return self._reshaped(self.node("MatMul", *matrices), step.outvars[0].aval.shape)

    def conv_general_dilated(self, step: Any, x: Value, kernel: Value, **settings: Any) -> Value:
        layout, (before, after) = (
            settings["dimension_numbers"],
            zip(*settings["padding"], strict=True),
        )
        x, kernel = self._permuted(x, layout.lhs_spec), self._permuted(kernel, layout.rhs_spec)
        if max(settings["lhs_dilation"]) == 1:
            strides, groups = settings["window_strides"], settings["feature_group_count"]
            y = self.node("Conv", x, kernel, strides=strides, pads=before + after, group=groups)
        else:
            assert not isinstance(kernel, str)
            pads = [kernel.shape[-1] - 1 - margin for margin in before + after]
            kernel = kernel.swapaxes(0, 1)[..., ::-1, ::-1]
            y = self.node("ConvTranspose", x, kernel, strides=settings["lhs_dilation"], pads=pads)
        return self._permuted(y, np.argsort(layout.out_spec).tolist())

    def reduce_window_max(self, step: Any, x: Value, **settings: Any) -> Value:
        """Over the last three axes, which are height, width and channels."""
        before, after = zip(*settings["padding"][-3:-1], strict=True)
        x = self._reshaped(x, [self._batch, *step.invars[0].aval.shape[-3:]])
        y = self.node(
            "MaxPool",
            self._permuted(x, _TO_NCHW),
            kernel_shape=settings["window_dimensions"][-3:-1],
            strides=settings["window_strides"][-3:-1],
            pads=before + after,
        )
        return self._reshaped(self._permuted(y, _TO_NHWC), step.outvars[0].aval.shape)


def _needed(jaxpr: Any) -> list[Any]:
    """The steps that its results depend on."""
    wanted, steps = set(map(id, jaxpr.outvars)), []
    for step in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, step.outvars)):
            wanted.update(map(id, step.invars))
            steps.append(step)
    return steps[::-1]


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _unsupported(what: str) -> UserError:
    return UserError(f"This model uses {what}, which jaxpose's ONNX export lacks. Use stablehlo.")
