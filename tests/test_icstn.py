"""ICSTN's networks and losses, against the specification and independent arithmetic."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from skimage import metrics

from jaxpose.methods import image_losses
from jaxpose.methods.icstn import CstmStage, through_pool
from jaxpose.metrics import pictures
from jaxpose.models.adversaries import PatchDiscriminator
from jaxpose.models.icstn import Icstn
from jaxpose.models.style import StyleResNet
from jaxpose.models.variables import nest, shapes, under, within
from tests import tiny

RNG = np.random.default_rng(0)


def test_parameter_counts():
    variables = shapes(Icstn())
    cstm, amg = (within(f"params/{part}", variables).values() for part in ("cstm", "amg"))
    assert [sum(x.size for x in part) for part in (cstm, amg)] == [11_371_905, 7_853_380]
    verdicts, weights = jax.eval_shape(
        PatchDiscriminator().init_with_output, jax.random.key(0), jnp.zeros((1, 256, 256, 3))
    )
    assert verdicts.shape == (1, 30, 30, 1)
    assert sum(x.size for x in jax.tree.leaves(weights)) == 2_764_737  # as CycleGAN's prints


def test_fusion_follows_equation_1():
    model = Icstn(heat_levels=2, width=2, cstm_depth=0, amg_depth=0)
    variables = tiny.random_variables(model)
    variables["params/amg/output/kernel"] *= 0
    variables["params/amg/output/bias"] = np.log(np.float32([1, 3, 1 / 3]))  # 0.5, 0.75, 0.25
    styled, levels = RNG.random((1, 9, 7, 3), np.float32), RNG.integers(4, size=(1, 9, 7))
    fused = jax.jit(lambda: model.apply(nest(variables), styled, levels, method="fuse"))()
    whole, hot, warm = np.moveaxis(styled, -1, 0)
    expected = 0.5 * whole + 0.75 * hot * (levels == 1) + 0.25 * warm * (levels == 2)
    np.testing.assert_allclose(fused[..., 0], np.minimum(expected, 1), atol=1e-6)


def test_edge_distance_against_a_pyramid():
    def band(picture):
        kernel = np.float32([0.05, 0.25, 0.4, 0.25, 0.05])
        blurred, sparse = (
            cv2.sepFilter2D(picture, -1, kernel, kernel, borderType=cv2.BORDER_REPLICATE),
            0 * picture,
        )
        sparse[::2, ::2] = 4 * blurred[::2, ::2]
        return picture - cv2.sepFilter2D(
            sparse, -1, kernel, kernel, borderType=cv2.BORDER_REPLICATE
        )

    a, b = RNG.random((2, 11, 14, 3), np.float32)
    expected = np.sqrt((band(a) - band(b)) ** 2 + 1e-6).mean()
    assert jax.jit(image_losses.edge_distance)(a[None], b[None]) == pytest.approx(
        expected, rel=1e-5
    )


def test_style_distance():
    ours, theirs = RNG.random((2, 5, 2, 4, 3, 6), np.float32)
    a, b = (np.einsum("dnyxc,dnyxe->dnce", x, x) / (4 * 3 * 6) for x in (ours, theirs))
    expected = ((a - b) ** 2).mean((1, 2, 3)) @ [1 / 32, 1 / 16, 1 / 8, 1, 1]
    assert jax.jit(image_losses.style_distance)([*ours], [*theirs]) == pytest.approx(
        expected, rel=1e-4
    )


def test_the_pool_fills_and_then_shows_old_fakes_half_the_time():
    fresh = jnp.arange(1.0, 401)
    shown, pool = jax.jit(through_pool)(fresh, jnp.zeros(50), jnp.int32(0), jax.random.key(0))
    np.testing.assert_array_equal(shown[:50], fresh[:50])
    assert np.mean(shown[50:] < fresh[50:]) == pytest.approx(0.5, abs=0.08)
    np.testing.assert_array_equal(np.sort(np.concatenate([shown[50:], pool])), fresh)


@pytest.mark.slow
def test_generators_and_discriminators_each_follow_their_own_loss():
    style = StyleResNet(2, stages=(1, 1, 1, 1), bottlenecks=False)
    model = Icstn(heat_levels=0, width=2, cstm_depth=0)
    stage = CstmStage(
        model=model,
        style_network=style,
        style=100,
        pixel=0,
        crop_size=(32, 32),
        discriminator_width=2,
    )
    key, frozen = jax.random.key(0), under("style", tiny.random_variables(style))
    variables = tiny.random_variables(model) | frozen | stage.own_variables({}, key)
    batch = {
        "visible": RNG.random((1, 32, 32, 3), np.float32),
        "infrared": RNG.random((1, 32, 32, 1), np.float32),
    }

    @jax.jit
    def gradients(shares):
        def blend(trained):
            total, (_, found) = stage(variables | trained, batch, key, 0.0)
            return jnp.stack([total, found["loss"], found["discriminator_loss"]]) @ shares, found

        return jax.grad(blend, has_aux=True)(
            {k: x for k, x in variables.items() if stage.trains(k)}
        )

    (total, found), (making, _), (telling, _) = map(gradients, jnp.eye(3))
    for name in (name for name in total if name.endswith("kernel")):
        own, other = (telling, making) if name.startswith("adversary") else (making, telling)
        assert own[name].any() and not other[name].any()
        np.testing.assert_allclose(total[name], own[name], atol=1e-4 * np.abs(own[name]).max())
    cycle = found["cycle_loss"] + found["content_loss"] + 100 * found["style_loss"]
    expected = found["gan_loss"] + 10 * cycle + 8 * (found["cross_loss"] + found["edge_loss"])
    assert found["loss"] == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize("size", [(11, 11), (40, 63)])
def test_ssim_and_psnr_match_scikit_image(size):
    real = cv2.GaussianBlur(RNG.random(size), (0, 0), 1)
    for picture in (np.clip(real + RNG.normal(0, 0.05, size), 0, 1), np.full(size, 0.2)):
        ssim = metrics.structural_similarity(
            picture, real, data_range=1, gaussian_weights=True, use_sample_covariance=False
        )
        psnr = metrics.peak_signal_noise_ratio(real, picture, data_range=1)
        assert pictures.quality(picture, real) == pytest.approx({"SSIM": 100 * ssim, "PSNR": psnr})
