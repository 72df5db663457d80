"""The training of a pose model: its data, its one phase, and its score."""

from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from datasets_tfds import Custom
from datasets_tfds.coco_mm import BY_HAND, TRAINING_PEOPLE, CocoMm
from jaxpose.cli import check, datasets
from jaxpose.cli.architecture import MHFCL_METHODS, build_model
from jaxpose.cli.console import console, duration
from jaxpose.cli.eval import score_model, show
from jaxpose.cli.mhfcl_phases import checked_digest, lol_photographs, mhfcl_phases
from jaxpose.cli.phases import loops_for
from jaxpose.cli.recipe import Recipe
from jaxpose.cli.settings import FINETUNE
from jaxpose.data.darkness import LLIP_MEANS
from jaxpose.errors import FetchError, UserError
from jaxpose.formats.custom import ALL
from jaxpose.inference.loading import estimator_for, read_weights
from jaxpose.inference.translation import open_translator
from jaxpose.keypoints.skeleton import COCO
from jaxpose.metrics.lighting import NEAR_DARKNESS
from jaxpose.modalities import DARK, VISIBLE, camera_of
from jaxpose.models import ops
from jaxpose.models.base import PoseModel
from jaxpose.training import hosts
from jaxpose.training.devices import describe_devices, product_rate
from jaxpose.training.loop import Loop
from jaxpose.training.workdir import Workdir
from jaxpose.weights.card import ModelCard

LONG_RUN_SECONDS = 3600


class PoseRun:
    def __init__(self, config: Any) -> None:
        self.recipe, data = Recipe(config), config.data
        self.kind = datasets.builder_class(data.name)
        datasets.check_modalities(self.kind.name, self.kind.MODALITIES, self.recipe.views)
        if self.kind is Custom and len({*map(camera_of, self.recipe.views)}) > 1:
            raise UserError(
                f"The method {config.method} needs two aligned views under one set of labels. For "
                "your own data, use --config=finetune."
            )
        self.photographs = lol_photographs(config)
        translator = open_translator(data.translator)
        self.training, self.validation = (
            datasets.find(data.name, data.root, split, translator, masks, data.modality)
            for split, masks in (("train", data.masks), (None, data.validation_masks))
        )
        if self.validation.splits == self.training.splits:
            raise UserError(f"{data.root} has too few labelled images to hold any out for scoring.")
        datasets.check_modalities(data.name, self.training.modalities("train"), self.recipe.views)

    def plan(self, workdir: Workdir) -> list[Loop]:
        if workdir.step is None:
            if self.kind is Custom:
                check.require(Custom.export(self.training.root), [ALL])
            _check_model(self.recipe, self.kind)
        for builder in (self.training, self.validation):
            datasets.prepare(builder)
        return _plan(self.recipe, self.training, self.photographs, workdir)

    def finish(self, workdir: Workdir) -> None:
        if self.recipe.config.method == FINETUNE:
            self._score_start(workdir)
        estimator = estimator_for(workdir.weights(), precision=self.recipe.config.precision)
        lit = DARK in self.recipe.views and self.kind.LIGHTING is not NEAR_DARKNESS
        for means in (None, LLIP_MEANS) if lit else (None,):
            modalities = [VISIBLE] if self.recipe.views == (DARK,) else None
            scores = score_model(
                estimator, self.validation, workdir.path, workdir.step, modalities, darken=means
            )
            if hosts.is_leader():
                show(scores)

    def _score_start(self, workdir: Workdir) -> None:
        """So that the gain, or the loss, can be seen."""
        config, (split,) = self.recipe.config, self.validation.splits
        try:
            weights = read_weights(config.model.pretrained)
            weights.card.skeleton.order_of(self.validation.stored(split).skeleton)
        except UserError as error:
            console.print(f"The starting model is not scored. {error}")
            return
        estimator, facts = estimator_for(weights, precision=config.precision), {"start": True}
        scores = score_model(estimator, self.validation, workdir.path, label="start", facts=facts)
        if hosts.is_leader():
            show(scores)


def _check_model(recipe: Recipe, kind: type[datasets.PoseBuilder]) -> None:
    """Refuses a bad model, and warns of a slow one, before any data is fetched or built."""
    downloads_coco = kind is CocoMm and not recipe.config.data.root
    try:
        model = recipe.card(COCO).model
    except FetchError as error:
        if not downloads_coco:
            raise
        if not recipe.config.steps:  # a paper's recipe, whose model is known without its weights
            _warn_if_slow(
                recipe,
                build_model(recipe.config, len(COCO), len(recipe.views), None),
                recipe.steps(TRAINING_PEOPLE),
            )
        raise UserError(f"{error}\n{BY_HAND}") from error
    datasets.check_scorable(kind, model.bottom_up)
    if downloads_coco:
        _warn_if_slow(recipe, model, recipe.steps(TRAINING_PEOPLE))


def _plan(
    recipe: Recipe, training: datasets.PoseBuilder, photographs: list[Path], workdir: Workdir
) -> list[Loop]:
    config, split, facts = recipe.config, training.stored("train"), training.facts("train")
    labels = facts["labels"] + facts.get("weights", "") + "".join(facts.get("mask_sources", ()))
    labels += checked_digest(photographs) + "".join(sorted(set(facts.get("cameras", ()))))
    if workdir.step is None:
        card = recipe.card(split.skeleton, training.modalities("train"))
    else:
        card = ModelCard.from_json(workdir.read()["card"])
        others = (
            f"other labels than those in {config.data.root}, or other weights, masks or LOL images"
        )
        alike = (card.skeleton.names, card.skeleton.flip) == (
            split.skeleton.names,
            split.skeleton.flip,
        )
        workdir.check_data(labels if alike else "", others)
        console.print(f"Resuming from step {workdir.step}.")
    people, unit = np.array(facts["people"]), "people"
    if "cameras" in facts and recipe.views:
        camera = camera_of(recipe.views[0])
        people = people[np.array(facts["cameras"])[people[:, 0]] == camera]
        console.print(f"The method {config.method} trains on the {camera} images alone.")
    if card.model.bottom_up:
        people, unit = people[np.unique(people[:, 0], return_index=True)[1]], "images"
    if config.method in MHFCL_METHODS:
        phases = mhfcl_phases(recipe, card, split, people, photographs)
    else:
        phases = [recipe.phase(card, split, people)]
    steps, views = (
        sum(phase.steps for phase in phases),
        recipe.views or training.modalities("train"),
    )
    if workdir.step is None and hosts.is_leader():
        workdir.write(config.to_dict(), card, steps, labels)
    console.print(
        f"{workdir.path}: {steps:,} steps of {config.batch_size} of the {len(people):,} {unit}, "
        f"{' and '.join(views)}, {describe_devices(recipe.dtype)}."
    )
    if len(phases) > 1:
        parts = zip(phases, ("RHR", "VPE", "everything"), strict=False)
        console.print(", then ".join(f"{x.steps:,} train {part}" for x, part in parts) + ".")
    if not card.skeleton.can_mirror:
        console.print("The joints' names do not pair left with right, so no crop is mirrored.")
    if workdir.step is None and config.data.root:
        _warn_if_slow(recipe, card.model, steps)
    fresh = partial(recipe.initial_variables, card)
    return loops_for(phases, config, workdir, fresh, recipe.accumulate)


def _warn_if_slow(recipe: Recipe, model: PoseModel, steps: int) -> None:
    if not ops.on_cpu():
        return
    frozen = recipe.optimizer_for(model).frozen_blocks / max(model.blocks, 1)
    passes = 1 + 2 * (1 - frozen)  # a frozen block has no backward pass
    per_crop = passes * model.operations / 0.75  # of a bare product's rate
    crop = recipe.config.crop
    per_crop *= 1 - crop.early_share * (1 - np.prod(crop.early_size) / np.prod(crop.size))
    crops = steps * recipe.config.batch_size * (len(recipe.views) or 1)
    seconds = crops * per_crop / product_rate(recipe.dtype) / jax.process_count()
    if seconds > LONG_RUN_SECONDS:
        console.print(
            f"No GPU was found: on this CPU the run would take about {duration(seconds)}.\n"
            "For a CPU there are --config=mape_vit:demo (no data needed) and --config=mape_vit:cpu "
            "(a real model). For an NVIDIA GPU, install jaxpose's `cuda` extra."
        )
