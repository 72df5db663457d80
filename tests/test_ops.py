"""The tuned arithmetic against XLA's own, in values and gradients."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxpose.models import ops, spatial

NHWC = ("NHWC", "HWIO", "NHWC")


@pytest.fixture(
    params=[
        "cpu-float32",
        "cpu-bfloat16",
        "onednn-bfloat16",
        "accelerator-float32",
        "accelerator-bfloat16",
    ]
)
def dtype(request, monkeypatch):
    path, name = request.param.split("-")
    monkeypatch.setattr(ops, "on_cpu", lambda: path != "accelerator")
    with ops.onednn(path == "onednn"):
        yield jnp.dtype(name)


def assert_same(ours, reference, shapes, dtype):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape, np.float32) for shape in shapes]
    cotangent = rng.standard_normal(jax.eval_shape(reference, *inputs).shape, np.float32)

    def with_gradients(function, inputs):
        output, pullback = jax.vjp(function, *inputs)
        return output, *pullback(cotangent.astype(output.dtype))

    options = {"xla_cpu_experimental_onednn_custom_call": ops.onednn.value}
    found, expected = jax.jit(
        lambda inputs: (with_gradients(ours, inputs), with_gradients(reference, inputs)),
        compiler_options=options,
    )(inputs)
    tolerance = 1e-5 if dtype == jnp.float32 else 2e-2
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.float32(a), b, atol=tolerance * np.abs(b).max())


def test_dense(dtype):
    assert_same(lambda x, w: ops.dense(x, w, dtype), jnp.matmul, [(2, 5, 7), (7, 3)], dtype)


@pytest.mark.parametrize(
    ("size", "stride", "padding", "outputs"),
    [(1, 1, 0, 4), (3, 1, 1, 4), (3, 1, 1, 9), (3, 2, 1, 4), (4, 4, 2, 4), (1, 2, 0, 4)],
)
def test_conv(dtype, size, stride, padding, outputs):
    def reference(x, w):
        return lax.conv_general_dilated(
            x, w, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=NHWC
        )

    shapes = [(2, 10, 7, 3), (size, size, 3, outputs)]
    assert_same(lambda x, w: spatial.conv(x, w, stride, padding, dtype), reference, shapes, dtype)


@pytest.mark.parametrize(
    ("size", "stride", "padding", "inputs", "outputs"),
    [
        (3, 1, 1, 32, 33),
        (3, 1, 0, 33, 32),
        (4, 1, 1, 32, 32),
        (7, 1, 3, 3, 5),
        (9, 1, 0, 5, 1),
        (3, 1, 1, 3, 4),
        (7, 2, 3, 3, 4),
    ],
)
def test_larger_convs_in_float32(size, stride, padding, inputs, outputs):
    """They are Winograd's, or XLA's own with the gradients written out."""
    assert_same(
        lambda x, w: spatial.conv(x, w, stride, padding, jnp.float32),
        lambda x, w: lax.conv_general_dilated(
            x, w, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=NHWC
        ),
        [(2, 13, 10, inputs), (size, size, inputs, outputs)],
        jnp.float32,
    )


@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_conv(dtype, stride):
    def reference(x, w):
        dense = w * np.eye(3, dtype=np.float32)
        return lax.conv_general_dilated(
            x, dense, (stride,) * 2, [(1, 1)] * 2, dimension_numbers=NHWC
        )

    shapes = [(2, 10, 7, 3), (3, 3, 1, 3)]
    assert_same(
        lambda x, w: spatial.depthwise_conv(x, w, stride, 1, dtype), reference, shapes, dtype
    )


def test_max_pool():
    def reference(x):
        return nn.max_pool(x, (3, 3), (2, 2), [(1, 1)] * 2)

    assert_same(spatial.max_pool, reference, [(2, 10, 7, 3)], jnp.float32)
    # Of equal pixels, as in a crop's black border, only the first takes the gradient.
    ours, theirs = (jax.grad(lambda x, f=f: f(x).sum()) for f in (spatial.max_pool, reference))
    np.testing.assert_array_equal(ours(jnp.ones((1, 6, 5, 1))), theirs(jnp.ones((1, 6, 5, 1))))


@pytest.mark.parametrize("size", [(4, 3), (41, 19)])
def test_transposed_conv(dtype, size):
    def reference(x, w):
        return lax.conv_transpose(
            x, w, (2, 2), [(2, 2)] * 2, dimension_numbers=NHWC, transpose_kernel=True
        )

    assert_same(
        lambda x, w: spatial.conv_up(x, w, dtype), reference, [(2, *size, 5), (4, 4, 6, 5)], dtype
    )


@pytest.mark.parametrize("tokens", [7, 12])  # only an even count reaches cuDNN
def test_attention(dtype, tokens):
    shapes = [(2, tokens, 3, 32)] * 3
    assert_same(lambda *x: ops.attention(*x, dtype), nn.dot_product_attention, shapes, dtype)


def test_layer_norm():
    def reference(x, scale, bias):
        return nn.LayerNorm(1e-6).apply({"params": {"scale": scale, "bias": bias}}, x)

    assert_same(
        lambda *x: ops.layer_norm(*x, 1e-6), reference, [(2, 5, 8), (8,), (8,)], jnp.float32
    )


def test_gelu():
    assert_same(ops.gelu, lambda x: nn.gelu(x, approximate=False), [(1000,)], jnp.float32)
