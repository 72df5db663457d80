"""Checks a config, and turns it into a model, an objective and an optimiser."""

import math
import os
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxpose.data.augmentation import Augmentation
from jaxpose.data.pipeline import Batches, Examples
from jaxpose.data.preprocessing import Preprocessing
from jaxpose.data.sampling import balanced
from jaxpose.errors import UserError
from jaxpose.formats.record import Split
from jaxpose.keypoints.skeleton import Skeleton
from jaxpose.methods.mape import DIRECTIONS, Mape
from jaxpose.methods.supervised import POSE_LOSSES
from jaxpose.modalities import INFRARED, MODALITIES, VISIBLE
from jaxpose.models import ops
from jaxpose.models.vitpose import DECODERS, SIZES, ViTPose
from jaxpose.training.devices import compute_dtype
from jaxpose.training.optimizer import Optimizer
from jaxpose.training.step import Trainer
from jaxpose.weights.card import ModelCard
from jaxpose.weights.huggingface import Pretrained

VIEWS = {"visible": (VISIBLE,), "infrared": (INFRARED,), "joint": MODALITIES, "mape": MODALITIES}

_CHOICES = {
    "method": VIEWS,
    "loss": POSE_LOSSES,
    "model.size": ["", *SIZES],
    "model.decoder": ["", *DECODERS],
    "mal.direction": DIRECTIONS,
}
_AT_LEAST = {
    0: "seed steps accumulate mal.weight msbn.width msbn.block model.width model.depth model.heads "
    "model.patch model.patch_padding model.drop_path optimizer.warmup_steps optimizer.weight_decay "
    "optimizer.frozen_blocks optimizer.encoder_share",
    1: "batch_size epochs checkpoint_every log_every msbn.cells model.decoder_width crop.padding "
    "crop.stretch",
    0.5: "sigma",
    -1: "data.workers",
}


class Recipe:
    def __init__(self, config: Any) -> None:
        """Makes every check that needs neither data nor a download."""
        for field, choices in _CHOICES.items():
            if config[field] not in choices:
                names = ", ".join(filter(None, choices))
                raise UserError(f"{field} is one of {names}, not {config[field]!r}.")
        for least, fields in _AT_LEAST.items():
            for field in fields.split():
                if config[field] < least:
                    raise UserError(f"{field} must be at least {least}, not {config[field]}.")
        if config.seed >= 2**32:
            raise UserError(f"seed must be below {2**32}, not {config.seed}.")
        size = config.crop.size
        if len(size) != 2 or not all(isinstance(side, int) and side >= 16 for side in size):
            raise UserError(f"crop.size is a height and a width of 16 pixels or more, not {size}.")
        if config.model.tilt and not POSE_LOSSES[config.loss].softmax:
            raise UserError(
                f"model.tilt works on logits: with the {config.loss} loss, set it to false."
            )
        self.config = config
        self.views = VIEWS[config.method]
        self.augmentation = Augmentation(**config.augmentation)
        self.optimizer = Optimizer(**config.optimizer)
        self.dtype = compute_dtype(config.precision)
        self.accumulate = self._passes()

    @property
    def workers(self) -> int:
        if self.config.data.workers >= 0:
            return self.config.data.workers
        # On a CPU the step wants every core, and one thread keeps it fed.
        return (
            0
            if ops.on_cpu()
            else min((os.process_cpu_count() or 1) - 1, 8 * jax.local_device_count())
        )

    def steps(self, people: int) -> int:
        return self.config.steps or math.ceil(self.config.epochs * people / self.config.batch_size)

    @cached_property
    def pretrained(self) -> Pretrained | None:
        return Pretrained.open(source) if (source := self.config.model.pretrained) else None

    def card(self, skeleton: Skeleton) -> ModelCard:
        config, pretrained = self.config, self.pretrained
        msbn = config.method == "mape" and config.msbn.enabled
        model = ViTPose(
            joints=len(skeleton),
            input_size=config.crop.size,
            patch_padding=config.model.patch_padding,
            drop_path=config.model.drop_path,
            tilt=config.model.tilt,
            decoder_width=config.model.decoder_width,
            modalities=len(self.views) if msbn else 1,
            # With MSBN off, MAPE keeps its branch, under a BatchNorm that the modalities share.
            branch_width=config.msbn.width if config.method == "mape" else 0,
            branch_cells=config.msbn.cells,
            branch_block=config.msbn.block,
            **self._architecture(pretrained),
        )
        if msbn and not model.branch_width:
            raise UserError(
                "MSBN lives in the branch: set msbn.width above 0, or msbn.enabled=false."
            )
        if model.width % model.heads:
            raise UserError(f"model.heads must divide model.width, which is {model.width}.")
        if any(side % model.patch for side in model.input_size):
            fitting = tuple(
                math.ceil(side / model.patch) * model.patch for side in model.input_size
            )
            raise UserError(
                f"Patches of {model.patch} would miss the edge of a crop of {model.input_size}. "
                f"Set crop.size to multiples of it, such as {fitting}."
            )
        if model.branch_block >= model.depth or self.optimizer.frozen_blocks > model.depth:
            raise UserError(
                f"msbn.block or optimizer.frozen_blocks is past the model's {model.depth} blocks."
            )
        if self.optimizer.frozen_blocks and not pretrained:
            raise UserError("Random weights cannot be frozen: set optimizer.frozen_blocks=0.")
        return ModelCard(
            model=model,
            skeleton=skeleton,
            preprocessing=Preprocessing(
                input_size=config.crop.size,
                padding=config.crop.padding,
                stretch=config.crop.stretch,
                antialias=config.crop.antialias,
                windowed=MODALITIES if config.crop.window_visible else (INFRARED,),
                **pretrained.normalization if pretrained else {},
            ),
            modalities=self.views,
            sigma=config.sigma,
            softmax=POSE_LOSSES[config.loss].softmax,
        )

    def trainer(self, card: ModelCard, steps: int) -> Trainer:
        config = self.config
        method = Mape(
            model=card.model.clone(dtype=self.dtype, remat=config.remat),
            codec=card.codec,
            pose_loss=POSE_LOSSES[config.loss],
            mal_weight=config.mal.weight if config.method == "mape" else 0,
            mal_direction=config.mal.direction,
        )
        return Trainer(
            method=method,
            optimizer=self.optimizer,
            steps=steps,
            seed=config.seed,
            accumulate=self.accumulate,
        )

    def batches(self, card: ModelCard, split: Split, people: ArrayLike) -> Batches:
        """`people` is as from `list_people`."""
        epoch = np.asarray(people)
        examples = Examples(
            split=split,
            people=balanced(epoch) if self.config.data.balance else epoch,
            views={modality: card.row(modality) for modality in self.views},
            preprocessing=card.preprocessing,
            augmentation=self.augmentation,
        )
        return Batches(
            examples=examples,
            batch_size=self.config.batch_size,
            seed=self.config.seed,
            host=jax.process_index(),
            hosts=jax.process_count(),
            workers=self.workers,
        )

    def _architecture(self, pretrained: Pretrained | None) -> dict[str, Any]:
        model = self.config.model
        named = SIZES.get(model.size, {})
        chosen = {
            name: model[name]
            for name in ("width", "depth", "heads", "patch", "decoder")
            if model[name]
        }
        if pretrained is None:
            return named | chosen
        own, asked = pretrained.architecture, named | chosen
        if (
            asked.get("width", own["width"]) != own["width"]
            or chosen.get("heads", own["heads"]) != own["heads"]
            or asked.get("depth", 0) > own["depth"]
        ):
            raise UserError(
                f"{model.pretrained} has width {own['width']}, {own['depth']} blocks and "
                f"{own['heads']} heads, which does not fit {asked}. Choose a matching "
                "model.pretrained, or leave it empty to start from random weights."
            )
        return own | {"depth": asked.get("depth", own["depth"])} | chosen

    def _passes(self) -> int:
        """How many passes a batch is cut into; without a setting, the fewest that should fit."""
        batch, passes, devices = self.config.batch_size, self.config.accumulate, jax.device_count()
        if batch % (unit := devices * (passes or 1)):
            parts = f"{devices} devices" + f" and {passes} passes" * (passes > 1)
            raise UserError(
                f"batch_size is {batch}, which {parts} do not divide. "
                f"Use a multiple of {unit}, such as {math.ceil(batch / unit) * unit}."
            )
        share, most_crops = batch // devices, 16 if ops.on_cpu() else 64
        fitting = (
            n
            for n in range(1, share + 1)
            if share % n == 0 and share // n * len(self.views) <= most_crops
        )
        return passes or next(fitting)
