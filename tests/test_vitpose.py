import jax
import numpy as np
import pytest

from jaxpose.models.variables import initialize, nest
from tests import tiny

IMAGES = np.random.default_rng(0).standard_normal((2, *tiny.SIZE, 3), np.float32)


@pytest.mark.parametrize("fields", [{}, {"patch": 7, "class_token": True, "branch_block": 1}])
def test_attaching_msbn_leaves_the_output_unchanged(fields):
    plain = tiny.model(**fields)
    wrapped = plain.clone(modalities=2, branch_width=2)
    variables, modality = tiny.random_variables(plain), np.array([0, 1])
    expected = jax.jit(plain.apply)(nest(variables), IMAGES, modality).maps
    apply = jax.jit(wrapped.apply)
    found = apply(nest(initialize(wrapped, 0, variables)), IMAGES, modality).maps
    assert found.shape == (2, *plain.heatmap_size, 17)
    np.testing.assert_allclose(found, expected, atol=1e-5)

    trained = nest(tiny.random_variables(wrapped))
    difference = apply(trained, IMAGES, modality).maps - apply(trained, IMAGES, 0 * modality).maps
    assert (np.abs(difference).max((1, 2, 3)) > 1e-3).tolist() == [False, True]


def test_tilt_adds_one_plane_per_person_and_joint():
    tilted = tiny.model(tilt=True)
    variables, modality = nest(tiny.random_variables(tilted)), np.zeros(2, int)
    added = np.subtract(
        *(
            jax.jit(model.apply)(variables, IMAGES, modality).maps
            for model in (tilted, tiny.model())
        )
    )
    for axis in (1, 2):
        slopes = np.diff(added, axis=axis)
        assert np.ptp(slopes, axis=(1, 2)).max() < 1e-4
        assert np.abs(slopes[0] - slopes[1]).max() > 1e-3
