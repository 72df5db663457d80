"""The dense, convolution and attention arithmetic under every model, tuned per platform.

Operands are rounded to `dtype`, and products accumulate in float32. A GPU gets cuBLAS and cuDNN,
and results in `dtype`. A CPU gets matrix products throughout, and results in float32: XLA's own
convolution gradients run there at about a hundredth of the rate of its products. The gradients are
written out because autodiff would multiply them in float32, at half the rate of bfloat16.
XLA drops roundings as it likes, so an `optimization_barrier` marks what must be stored in `dtype`.
"""

import math
from functools import partial, reduce

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

type Arrays = tuple[jax.Array, ...]

_NHWC = ("NHWC", "HWIO", "NHWC")
_CPU_DTYPE = jnp.float32


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def dense(
    x: jax.Array, kernel: jax.Array, dtype: DTypeLike, bias: jax.Array | None = None
) -> jax.Array:
    """[..., I] times [I, O], plus [O]."""
    bias = jnp.zeros(kernel.shape[1]) if bias is None else bias
    if not on_cpu():
        return x.astype(dtype) @ kernel.astype(dtype) + bias.astype(dtype)
    rows = x.reshape(-1, x.shape[-1]).astype(_CPU_DTYPE)
    return _affine(rows, kernel, bias, dtype).reshape(*x.shape[:-1], -1)


def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int, dtype: DTypeLike) -> jax.Array:
    """[N, H, W, I] with a square kernel [k, k, I, O], zero-padded equally on every side."""
    if not on_cpu():
        return _native_conv(x, kernel, stride, padding, dtype)
    if (len(kernel), stride, padding) == (1, 1, 0):
        return dense(x, kernel[0, 0], dtype)
    return _conv(x.astype(_CPU_DTYPE), kernel, stride, padding, dtype)


def depthwise_conv(
    x: jax.Array, kernel: jax.Array, stride: int, padding: int, dtype: DTypeLike
) -> jax.Array:
    """Like `conv`, with a kernel [k, k, 1, C] that keeps the channels apart."""
    if not on_cpu():
        return _native_conv(x, kernel, stride, padding, dtype)
    taps = _taps(_padded(x.astype(_CPU_DTYPE), padding), len(kernel), stride)
    weights = kernel.reshape(len(taps), -1)
    return reduce(jnp.add, (tap * weight for tap, weight in zip(taps, weights, strict=True)))


def max_pool(x: jax.Array) -> jax.Array:
    """k3 s2 p1. XLA's own pooling has a slow gradient on a CPU."""
    if not on_cpu():
        return nn.max_pool(x, (3, 3), (2, 2), [(1, 1)] * 2)
    return reduce(jnp.maximum, _taps(_padded(x, 1, -jnp.inf), 3, 2))


def repeat_pixels(x: jax.Array, factor: int) -> jax.Array:
    n, height, width, channels = x.shape
    tiles = jnp.broadcast_to(x[:, :, None, :, None], (n, height, factor, width, factor, channels))
    return tiles.reshape(n, factor * height, factor * width, channels)


def bilinear(x: jax.Array, factor: int) -> jax.Array:
    n, height, width, channels = x.shape
    return jax.image.resize(x, (n, factor * height, factor * width, channels), "bilinear")


def conv_up(x: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> jax.Array:
    """The transposed convolution k4 s2 p1: [N, H, W, I] and [4, 4, O, I] give [N, 2H, 2W, O]."""
    if on_cpu():
        return _conv_up(x.astype(_CPU_DTYPE), kernel, dtype)
    return lax.conv_transpose(
        x.astype(dtype),
        kernel.astype(dtype),
        (2, 2),
        [(2, 2)] * 2,
        dimension_numbers=_NHWC,
        transpose_kernel=True,
    )


def attention(query: jax.Array, key: jax.Array, value: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Scaled dot-product attention; all of shape [N, tokens, heads, D]."""
    if on_cpu():
        by_head = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, key, value))
        return _attention(*by_head, dtype).swapaxes(1, 2)
    # cuDNN's fused kernel takes half precision only, and its gradient needs an even token count.
    fused = jax.default_backend() == "gpu" and dtype == jnp.bfloat16 and query.shape[1] % 2 == 0
    return jax.nn.dot_product_attention(
        query.astype(dtype),
        key.astype(dtype),
        value.astype(dtype),
        implementation="cudnn" if fused else "xla",
    )


def biased_attention(
    query: jax.Array, key: jax.Array, value: jax.Array, bias: jax.Array
) -> jax.Array:
    """Like `attention`, for a few tokens, with `bias` [heads, tokens, tokens] on the logits."""
    return jax.nn.dot_product_attention(query, key, value, bias[None])


@jax.custom_vjp
def gelu(x: jax.Array) -> jax.Array:
    """The exact GELU, through `erf`: `jax.nn.gelu` uses `erfc`, which takes twice as long."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def _gelu_backward(x: jax.Array, gradient: jax.Array) -> Arrays:
    wide = x.astype(jnp.float32)
    # Negated, so that XLA takes it for a new value and does not store the forward pass's.
    below = 0.5 * (1 - lax.erf(wide * -(0.5**0.5)))
    density = jnp.exp(-0.5 * wide * wide) * (2 * math.pi) ** -0.5
    return ((gradient * (below + wide * density)).astype(x.dtype),)


gelu.defvjp(lambda x: (gelu(x), x), _gelu_backward)


def _product(subscripts: str, a: jax.Array, b: jax.Array, narrow: bool = False) -> jax.Array:
    """In float32. A `narrow` result is stored in the operands' type, and widened as it is read."""
    stored = a.dtype if narrow else jnp.float32
    return jnp.einsum(subscripts, a, b, preferred_element_type=stored).astype(jnp.float32)


def _is_large(rows: int, columns: int) -> bool:
    """Whether a result outgrows the cache, so that halving it repays the rounding."""
    return rows * columns >= 2**20


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _affine(x: jax.Array, kernel: jax.Array, bias: jax.Array, dtype: DTypeLike) -> jax.Array:
    return _affine_forward(x, kernel, bias, dtype)[0]


def _affine_forward(
    x: jax.Array, kernel: jax.Array, bias: jax.Array | float, dtype: DTypeLike
) -> tuple[jax.Array, Arrays]:
    x, kernel = x.astype(dtype), kernel.astype(dtype)
    narrow = _is_large(len(x), kernel.shape[1])
    return _product("mi,io->mo", x, kernel, narrow) + bias, (x, kernel)


def _affine_backward(dtype: DTypeLike, saved: Arrays, gradient: jax.Array) -> Arrays:
    x, kernel = saved
    gradient = gradient.astype(dtype)
    return (
        _product("mo,io->mi", gradient, kernel, _is_large(*x.shape)),
        _product("mi,mo->io", x, gradient),
        gradient.sum(0, dtype=jnp.float32),
    )


_affine.defvjp(_affine_forward, _affine_backward)


def _native_conv(
    x: jax.Array, kernel: jax.Array, stride: int, padding: int, dtype: DTypeLike
) -> jax.Array:
    return lax.conv_general_dilated(
        x.astype(dtype),
        kernel.astype(dtype),
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=_NHWC,
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


def _padded(x: jax.Array, padding: int, value: float = 0) -> jax.Array:
    return jnp.pad(x, [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)], constant_values=value)


def _taps(x: jax.Array, size: int, stride: int) -> list[jax.Array]:
    """For each place in a window, the pixels that it passes over."""
    n, height, width, _ = x.shape
    span_y, span_x = ((side - size) // stride * stride + 1 for side in (height, width))
    return [
        lax.slice(x, (0, i, j, 0), (n, i + span_y, j + span_x, x.shape[3]), (1, stride, stride, 1))
        for i in range(size)
        for j in range(size)
    ]


def _patches(x: jax.Array, size: int, stride: int, padding: int) -> jax.Array:
    """[N, H, W, C] -> [N, H', W', size * size * C]: what each output pixel sees."""
    x = _padded(x, padding)
    if size != stride:
        return jnp.concatenate(_taps(x, size, stride), axis=-1)
    n, rows, columns = len(x), x.shape[1] // size, x.shape[2] // size
    tiles = x[:, : rows * size, : columns * size].reshape(n, rows, size, columns, -1)
    return tiles.swapaxes(2, 3).reshape(n, rows, columns, -1)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def _conv(
    x: jax.Array, kernel: jax.Array, stride: int, padding: int, dtype: DTypeLike
) -> jax.Array:
    return _conv_forward(x, kernel, stride, padding, dtype)[0]


def _conv_forward(
    x: jax.Array, kernel: jax.Array, stride: int, padding: int, dtype: DTypeLike
) -> tuple[jax.Array, Arrays]:
    patches = _patches(x.astype(dtype), len(kernel), stride, padding)
    rows = patches.reshape(-1, patches.shape[-1])
    y, (rows, _) = _affine_forward(rows, kernel.reshape(-1, kernel.shape[-1]), 0, dtype)
    return y.reshape(*patches.shape[:3], -1), (x, kernel, rows)


def _conv_backward(
    stride: int, padding: int, dtype: DTypeLike, saved: Arrays, gradient: jax.Array
) -> Arrays:
    x, kernel, rows = saved
    size, _, inputs, outputs = kernel.shape
    matrix = kernel.reshape(-1, outputs).astype(dtype)
    by_row, by_kernel, _ = _affine_backward(dtype, (rows, matrix), gradient.reshape(-1, outputs))
    if stride == 1 and padding < size and outputs <= 2 * inputs:
        # Gathering the gradient's patches moves fewer bytes here than scattering the input's.
        mirrored = kernel[::-1, ::-1].swapaxes(2, 3)
        by_input = _conv(gradient, mirrored, 1, size - 1 - padding, dtype)
    else:
        scatter = jax.linear_transpose(lambda x: _patches(x, size, stride, padding), x)
        (by_input,) = scatter(by_row.reshape(*gradient.shape[:3], -1))
    return by_input, by_kernel.reshape(kernel.shape)


_conv.defvjp(_conv_forward, _conv_backward)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _conv_up(x: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> jax.Array:
    return _conv_up_forward(x, kernel, dtype)[0]


def _conv_up_forward(x: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> tuple[jax.Array, Arrays]:
    """Each input pixel stamps 4x4 outputs, and each quarter of a stamp overlaps three others."""
    n, height, width, inputs = x.shape
    rows, matrix = x.astype(dtype).reshape(-1, inputs), kernel.astype(dtype).reshape(-1, inputs)
    stamps = _product("mi,oi->mo", rows, matrix, _is_large(len(rows), len(matrix)))
    stamps = stamps.reshape(n, height, width, 2, 2, 2, -1)
    tiles = sum(
        jnp.pad(stamps[:, :, :, i, :, j], [(0, 0), (i, 1 - i), (j, 1 - j), (0, 0), (0, 0)])
        for i in range(2)
        for j in range(2)
    )
    y = jnp.swapaxes(tiles, 2, 3).reshape(n, 2 * height + 2, 2 * width + 2, -1)[:, 1:-1, 1:-1]
    return lax.optimization_barrier(y.astype(dtype)).astype(_CPU_DTYPE), (rows, matrix)


def _conv_up_backward(dtype: DTypeLike, saved: Arrays, gradient: jax.Array) -> Arrays:
    rows, matrix = saved
    patches = _patches(lax.optimization_barrier(gradient.astype(dtype)), 4, 2, 1)
    stamps = patches.reshape(len(rows), -1)
    return lax.optimization_barrier(
        (
            _product("mo,oi->mi", stamps, matrix).reshape(*patches.shape[:3], -1),
            _product("mo,mi->oi", stamps, rows).reshape(4, 4, gradient.shape[-1], -1),
        )
    )


_conv_up.defvjp(_conv_up_forward, _conv_up_backward)


def _weights(query: jax.Array, key: jax.Array) -> jax.Array:
    """Not yet normalised: dividing the output instead spares a pass over the largest array."""
    logits = _product("...qd,...kd->...qk", query, key)
    return jnp.exp(logits - logits.max(-1, keepdims=True)).astype(query.dtype)


def _attend(query: jax.Array, key: jax.Array, value: jax.Array) -> Arrays:
    weights = _weights(query, key)
    share = 1 / weights.sum(-1, keepdims=True, dtype=jnp.float32)
    return _product("...qk,...kd->...qd", weights, value) * share, share


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _attention(query: jax.Array, key: jax.Array, value: jax.Array, dtype: DTypeLike) -> jax.Array:
    return _attend(*(x.astype(dtype) for x in (query, key, value)))[0]


def _attention_forward(
    query: jax.Array, key: jax.Array, value: jax.Array, dtype: DTypeLike
) -> tuple[jax.Array, Arrays]:
    # With the heads folded into the batch, XLA stores these in the order that it multiplies them.
    inputs = lax.optimization_barrier(
        [lax.collapse(x, 0, 2).astype(dtype) for x in (query, key, value)]
    )
    output, share = _attend(*inputs)
    return output.reshape(query.shape), (*inputs, share, output)


def _attention_backward(dtype: DTypeLike, saved: Arrays, gradient: jax.Array) -> Arrays:
    query, key, value, share, output = saved
    shape, gradient = gradient.shape, lax.collapse(gradient, 0, 2) * share
    expected = (gradient * output).sum(-1, keepdims=True)
    # Computing the weights again is as quick as reading them back, and needs no memory.
    query, key, gradient = lax.optimization_barrier((query, key, gradient.astype(dtype)))
    weights = _weights(query, key)
    by_logit = (weights * (_product("bqd,bkd->bqk", gradient, value) - expected)).astype(dtype)
    return (
        _product("bqk,bkd->bqd", by_logit, key).reshape(shape),
        _product("bqk,bqd->bkd", by_logit, query).reshape(shape),
        _product("bqk,bqd->bkd", weights, gradient).reshape(shape),
    )


_attention.defvjp(_attention_forward, _attention_backward)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float) -> jax.Array:
    """Over the last axis of float32 `x`. It keeps one array for its gradient, not three."""
    return _layer_norm_forward(x, scale, bias, epsilon)[0]


def _layer_norm_forward(
    x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> tuple[jax.Array, Arrays]:
    mean = x.mean(-1, keepdims=True)
    gain = lax.rsqrt(jnp.maximum((x * x).mean(-1, keepdims=True) - mean * mean, 0) + epsilon)
    return (x - mean) * gain * scale + bias, (x, mean, gain, scale)


def _layer_norm_backward(_: float, saved: Arrays, gradient: jax.Array) -> Arrays:
    x, mean, gain, scale = saved
    normal, scaled = (x - mean) * gain, gradient * scale
    centred = scaled - scaled.mean(-1, keepdims=True)
    by_input = gain * (centred - normal * (scaled * normal).mean(-1, keepdims=True))
    leading = tuple(range(x.ndim - 1))
    return by_input, (gradient * normal).sum(leading), gradient.sum(leading)


layer_norm.defvjp(_layer_norm_forward, _layer_norm_backward)
