import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxpose.models.msbn import ModalityBatchNorm

CHANNELS = 5


def setting(modality):
    rng = np.random.default_rng(0)

    def rows():
        return np.float32(rng.uniform(0.5, 2, (3, CHANNELS)))

    variables = {
        "params": {"scale": rows(), "bias": rows()},
        "batch_stats": {"mean": rows(), "var": rows()},
    }
    x = rng.normal(modality[:, None, None, None], 2, (len(modality), 4, 3, CHANNELS))
    return variables, np.float32(x), np.float32(rng.normal(size=x.shape))


def outcome(layer, variables, x, cotangent, *arguments, **options):
    """The output, the new statistics, and the gradients for the parameters and for `x`."""

    def apply(parameters, x):
        return layer.apply(
            variables | {"params": parameters}, x, *arguments, mutable=["batch_stats"], **options
        )

    y, pullback, updated = jax.vjp(apply, variables["params"], x, has_aux=True)
    return jax.device_get((y, updated["batch_stats"], *pullback(cotangent)))


@pytest.mark.parametrize("train", [True, False])
def test_equals_one_batch_norm_per_modality(train):
    modality = np.array([0, 2, 1, 1, 0, 1, 2, 1])
    variables, x, cotangent = setting(modality)
    y, statistics, by_parameter, by_input = outcome(
        ModalityBatchNorm(3), variables, x, cotangent, modality, train=train
    )
    for row in range(3):
        own = modality == row
        single = nn.BatchNorm(use_running_average=not train, momentum=0.9, epsilon=1e-5)

        def pick(tree, row=row):
            return jax.tree.map(lambda rows: rows[row], tree)

        expected = outcome(single, pick(variables), x[own], cotangent[own])
        found = y[own], pick(statistics), pick(by_parameter), by_input[own]
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), found, expected)


def test_an_absent_modality_keeps_its_statistics_and_gets_no_gradient():
    modality = np.array([0, 0, 2])
    variables, x, cotangent = setting(modality)
    found = outcome(ModalityBatchNorm(3), variables, x, cotangent, modality, train=True)
    _, statistics, by_parameter, _ = found
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))
    for name in ("mean", "var"):
        np.testing.assert_array_equal(statistics[name][1], variables["batch_stats"][name][1])
        assert (statistics[name][0] != variables["batch_stats"][name][0]).all()
    assert not by_parameter["scale"][1].any()
