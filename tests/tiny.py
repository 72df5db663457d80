"""A model small enough to compile in a moment."""

import numpy as np

from jaxpose.data.preprocessing import Preprocessing
from jaxpose.keypoints.skeleton import COCO
from jaxpose.modalities import MODALITIES
from jaxpose.models.icstn import Icstn
from jaxpose.models.variables import shapes
from jaxpose.models.vitpose import ViTPose
from jaxpose.weights.card import ModelCard, TranslatorCard
from jaxpose.weights.export import Weights, write_export

SIZE = (32, 24)


def model(**changes):
    fields = {"joints": 17, "input_size": SIZE, "width": 16, "depth": 2, "heads": 2, "patch": 8}
    return ViTPose(**fields | {"patch_padding": 0, "decoder_width": 8} | changes)


def card(skeleton=COCO):
    return ModelCard(
        model=model(joints=len(skeleton), modalities=2, branch_width=2, branch_cells=1),
        skeleton=skeleton,
        preprocessing=Preprocessing(input_size=SIZE),
        modalities=MODALITIES,
        softmax=True,
    )


def random_variables(model, seed=0):
    """With no zeros and no ones, which would hide a mix-up."""
    rng = np.random.default_rng(seed)
    return {
        name: np.float32(
            rng.uniform(0.5, 1.5, x.shape)
            if name.endswith(("var", "scale"))
            else rng.normal(0, 0.2, x.shape)
        )
        for name, x in shapes(model).items()
    }


def write_translator(folder, seed=0):
    icstn = Icstn(heat_levels=2, width=2, cstm_depth=1, amg_depth=0)
    card = TranslatorCard(
        model=icstn, longest_side=64, cstm_steps=1, style_network=None, masks=None
    )
    write_export(Weights(card, random_variables(icstn, seed)), folder)
    return folder
