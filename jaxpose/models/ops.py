"""The dense, convolution and attention arithmetic under every model, tuned per platform.

Operands are rounded to `dtype`, and products accumulate in float32. A GPU gets cuBLAS and cuDNN,
and results in `dtype`. A CPU gets matrix products throughout, and results in float32: XLA's own
convolution gradients run there at about a hundredth of the rate of its products. The gradients are
written out because autodiff would multiply them in float32, at half the rate of bfloat16.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

type Arrays = tuple[jax.Array, ...]

_NHWC = ("NHWC", "HWIO", "NHWC")
_CPU_DTYPE = jnp.float32


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def dense(x: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> jax.Array:
    """[..., I] times [I, O]."""
    if not on_cpu():
        return x.astype(dtype) @ kernel.astype(dtype)
    rows = x.reshape(-1, x.shape[-1]).astype(_CPU_DTYPE)
    return _matmul(rows, kernel, dtype).reshape(*x.shape[:-1], -1)


def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int, dtype: DTypeLike) -> jax.Array:
    """[N, H, W, I] with a square kernel [k, k, I, O], zero-padded equally on every side."""
    if not on_cpu():
        return lax.conv_general_dilated(
            x.astype(dtype),
            kernel.astype(dtype),
            (stride, stride),
            [(padding, padding)] * 2,
            dimension_numbers=_NHWC,
        )
    if (len(kernel), stride, padding) == (1, 1, 0):
        return dense(x, kernel[0, 0], dtype)
    return _conv(x.astype(_CPU_DTYPE), kernel, stride, padding, dtype)


def conv_up(x: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> jax.Array:
    """The transposed convolution k4 s2 p1: [N, H, W, I] and [4, 4, O, I] give [N, 2H, 2W, O].

    Every output pixel reads 2x2 inputs, so this is a 2x2 convolution to four phases, interleaved.
    """
    n, height, width, inputs = x.shape
    outputs = kernel.shape[2]
    taps = kernel.reshape(2, 2, 2, 2, outputs, inputs)[::-1, :, ::-1]
    taps = taps.transpose(0, 2, 5, 1, 3, 4).reshape(2, 2, inputs, 4 * outputs)
    phases = conv(x, taps, 1, 1, dtype).reshape(n, height + 1, width + 1, 2, 2 * outputs)
    return phases.swapaxes(2, 3).reshape(n, 2 * height + 2, 2 * width + 2, outputs)[:, 1:-1, 1:-1]


def attention(query: jax.Array, key: jax.Array, value: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Scaled dot-product attention; all of shape [N, tokens, heads, D]."""
    if on_cpu():
        return _attention(*(x.swapaxes(1, 2) for x in (query, key, value)), dtype).swapaxes(1, 2)
    # cuDNN's fused kernel takes half precision only, and its gradient needs an even token count.
    fused = jax.default_backend() == "gpu" and dtype == jnp.bfloat16 and query.shape[1] % 2 == 0
    return jax.nn.dot_product_attention(
        query.astype(dtype),
        key.astype(dtype),
        value.astype(dtype),
        implementation="cudnn" if fused else "xla",
    )


def gelu(x: jax.Array) -> jax.Array:
    """The exact GELU, through `erf`: `jax.nn.gelu` uses `erfc`, which takes twice as long."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def _product(subscripts: str, a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.einsum(subscripts, a, b, preferred_element_type=jnp.float32)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _matmul(x: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> jax.Array:
    return _matmul_forward(x, kernel, dtype)[0]


def _matmul_forward(x: jax.Array, kernel: jax.Array, dtype: DTypeLike) -> tuple[jax.Array, Arrays]:
    x, kernel = x.astype(dtype), kernel.astype(dtype)
    return _product("mi,io->mo", x, kernel), (x, kernel)


def _matmul_backward(dtype: DTypeLike, saved: Arrays, gradient: jax.Array) -> Arrays:
    x, kernel = saved
    gradient = gradient.astype(dtype)
    return _product("mo,io->mi", gradient, kernel), _product("mi,mo->io", x, gradient)


_matmul.defvjp(_matmul_forward, _matmul_backward)


def _patches(x: jax.Array, size: int, stride: int, padding: int) -> jax.Array:
    """[N, H, W, C] -> [N, H', W', size * size * C]: what each output pixel sees."""
    x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    n, height, width, _ = x.shape
    rows, columns = (height - size) // stride + 1, (width - size) // stride + 1
    if size == stride:
        tiles = x[:, : rows * size, : columns * size].reshape(n, rows, size, columns, -1)
        return tiles.swapaxes(2, 3).reshape(n, rows, columns, -1)
    span_y, span_x = (rows - 1) * stride + 1, (columns - 1) * stride + 1
    taps = [
        lax.slice(x, (0, i, j, 0), (n, i + span_y, j + span_x, x.shape[3]), (1, stride, stride, 1))
        for i in range(size)
        for j in range(size)
    ]
    return jnp.concatenate(taps, axis=-1)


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
    y, (rows, _) = _matmul_forward(rows, kernel.reshape(-1, kernel.shape[-1]), dtype)
    return y.reshape(*patches.shape[:3], -1), (x, kernel, rows)


def _conv_backward(
    stride: int, padding: int, dtype: DTypeLike, saved: Arrays, gradient: jax.Array
) -> Arrays:
    x, kernel, rows = saved
    size, _, inputs, outputs = kernel.shape
    matrix = kernel.reshape(-1, outputs).astype(dtype)
    by_row, by_kernel = _matmul_backward(dtype, (rows, matrix), gradient.reshape(-1, outputs))
    if stride == 1 and padding < size and outputs <= 2 * inputs:
        # Gathering the gradient's patches moves fewer bytes here than scattering the input's.
        mirrored = kernel[::-1, ::-1].swapaxes(2, 3)
        by_input = _conv(gradient, mirrored, 1, size - 1 - padding, dtype)
    else:
        scatter = jax.linear_transpose(lambda x: _patches(x, size, stride, padding), x)
        (by_input,) = scatter(by_row.reshape(*gradient.shape[:3], -1))
    return by_input, by_kernel.reshape(kernel.shape)


_conv.defvjp(_conv_forward, _conv_backward)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _attention(query: jax.Array, key: jax.Array, value: jax.Array, dtype: DTypeLike) -> jax.Array:
    return _attention_forward(query, key, value, dtype)[0]


def _attention_forward(
    query: jax.Array, key: jax.Array, value: jax.Array, dtype: DTypeLike
) -> tuple[jax.Array, Arrays]:
    query = (query * query.shape[-1] ** -0.5).astype(dtype)
    key, value = key.astype(dtype), value.astype(dtype)
    logits = _product("nhqd,nhkd->nhqk", query, key)
    weights = jnp.exp(logits - logits.max(-1, keepdims=True)).astype(dtype)
    # Normalising the output, not the weights, spares a pass over the largest array.
    share = 1 / weights.sum(-1, keepdims=True, dtype=jnp.float32)
    output = _product("nhqk,nhkd->nhqd", weights, value) * share
    return output, (query, key, value, weights, share, output)


def _attention_backward(dtype: DTypeLike, saved: Arrays, gradient: jax.Array) -> Arrays:
    query, key, value, weights, share, output = saved
    gradient = gradient * share
    expected = (gradient * output).sum(-1, keepdims=True)
    gradient = gradient.astype(dtype)
    by_logit = (weights * (_product("nhqd,nhkd->nhqk", gradient, value) - expected)).astype(dtype)
    return (
        _product("nhqk,nhkd->nhqd", by_logit, key) * query.shape[-1] ** -0.5,
        _product("nhqk,nhqd->nhkd", by_logit, query),
        _product("nhqk,nhqd->nhkd", weights, gradient),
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
