import jax
import numpy as np
import optax
import pytest

from jaxpose.methods.losses import cross_entropy
from jaxpose.methods.mape import modality_adaptive_loss

VISIBLE, INFRARED = np.float32(np.random.default_rng(0).normal(size=(2, 3, 12, 5)))


@pytest.mark.parametrize("direction", ["both", "vis_to_ir", "ir_to_vis"])
def test_mal_is_equation_6(direction):
    _, positions, channels = VISIBLE.shape
    expected = [
        sum(
            (infrared[:, i] @ infrared[:, j] - visible[:, i] @ visible[:, j]) ** 2
            for i in range(channels)
            for j in range(channels)
        )
        / (4 * channels**2 * positions**2)
        for visible, infrared in zip(VISIBLE, INFRARED, strict=True)
    ]
    np.testing.assert_allclose(
        modality_adaptive_loss(VISIBLE, INFRARED, direction), expected, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("direction", "moved"),
    [("both", [True, True]), ("vis_to_ir", [False, True]), ("ir_to_vis", [True, False])],
)
def test_the_teacher_gets_no_gradient(direction, moved):
    gradients = jax.grad(lambda pair: modality_adaptive_loss(*pair, direction).sum())(
        [VISIBLE, INFRARED]
    )
    assert [bool(gradient.any()) for gradient in gradients] == moved


def test_cross_entropy_is_the_divergence_from_the_normalised_target():
    logits, targets = VISIBLE, np.maximum(INFRARED, 0)
    flat_logits, flat_targets = (x.reshape(-1, 5).T for x in (logits, targets))
    expected = optax.kl_divergence(
        jax.nn.log_softmax(flat_logits), flat_targets / flat_targets.sum(1, keepdims=True)
    )
    np.testing.assert_allclose(cross_entropy(logits, targets), expected, rtol=1e-5)
    assert not cross_entropy(logits, 0 * targets).any()
