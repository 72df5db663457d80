"""`jaxpose train`."""

import argparse
import contextlib
import signal
import threading
from collections.abc import Callable, Generator
from pathlib import Path

import jax
import numpy as np

from datasets_tfds.coco_mm import BY_HAND, TRAINING_PEOPLE, CocoMm
from jaxpose.cli import datasets
from jaxpose.cli.architecture import build_model
from jaxpose.cli.config import default_config, load_config
from jaxpose.cli.console import console, duration, progress_bar
from jaxpose.cli.eval import score_model, show
from jaxpose.cli.hosts import join_hosts
from jaxpose.cli.recipe import Recipe
from jaxpose.errors import FetchError, UserError
from jaxpose.inference.loading import estimator_for
from jaxpose.keypoints.skeleton import COCO
from jaxpose.models import ops
from jaxpose.models.base import PoseModel
from jaxpose.training import hosts
from jaxpose.training.devices import product_rate, tune_process
from jaxpose.training.loop import Loop
from jaxpose.training.workdir import Workdir
from jaxpose.weights.card import ModelCard

LONG_RUN_SECONDS = 3600


def run(arguments: argparse.Namespace) -> None:
    config, run_name = load_config(arguments.config, arguments.overrides)
    if arguments.stop_after is not None and arguments.stop_after < 1:
        raise UserError("--stop-after must be at least 1.")
    tune_process()
    join_hosts(arguments)
    console.quiet = not hosts.is_leader()
    recipe, data = Recipe(config), config.data
    workdir = Workdir(arguments.workdir or Path("runs") / run_name)
    kind = datasets.builder_class(data.name)
    datasets.check_modalities(kind, recipe.views)
    training, validation = (
        datasets.find(data.name, data.root, split, data.translator) for split in ("train", None)
    )
    with workdir.locked() if hosts.is_leader() else contextlib.nullcontext():
        workdir.check_config(config.to_dict(), default_config().to_dict())
        hosts.gather(None)  # every host has checked the folder before the leader writes to it
        if workdir.step is None:
            _check_model(recipe, kind)
        for builder in (training, validation):
            datasets.prepare(builder)
        loop, card = _plan(recipe, training, workdir)
        steps = loop.trainer.steps
        with _stop_on_signal() as should_stop, progress_bar("Training", "steps") as progress:
            step = loop.run(
                lambda: recipe.initial_variables(card),
                min(steps, arguments.stop_after or steps),
                should_stop,
                lambda step, loss: progress(step, steps, f"loss {loss:.4g}"),
            )
        if step < steps or any(hosts.gather(should_stop())):
            console.print(f"Saved step {step} of {steps}. The same command resumes the run.")
            return
        estimator = estimator_for(workdir.weights(), precision=config.precision)
        scores = score_model(estimator, validation, workdir.path, step)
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
                recipe, build_model(recipe.config, len(COCO), None), recipe.steps(TRAINING_PEOPLE)
            )
        raise UserError(f"{error}\n{BY_HAND}") from error
    datasets.check_scorable(kind, model.bottom_up)
    if downloads_coco:
        _warn_if_slow(recipe, model, recipe.steps(TRAINING_PEOPLE))


def _plan(
    recipe: Recipe, training: datasets.PoseBuilder, workdir: Workdir
) -> tuple[Loop, ModelCard]:
    config, split, facts = recipe.config, training.stored("train"), training.facts("train")
    if workdir.step is None:
        card = recipe.card(split.skeleton)
    else:
        stored = workdir.read()
        card = ModelCard.from_json(stored["card"])
        if (stored["labels"], card.skeleton) != (facts["labels"], split.skeleton):
            raise UserError(
                f"{workdir.path} was trained on other labels than those in {config.data.root}. "
                "Restore them, or choose another --workdir."
            )
        console.print(f"Resuming from step {workdir.step}.")
    people, unit = np.array(facts["people"]), "people"
    if card.model.bottom_up:
        people, unit = people[np.unique(people[:, 0], return_index=True)[1]], "images"
    steps = recipe.steps(len(people))
    if workdir.step is None and hosts.is_leader():
        workdir.write(config.to_dict(), card, steps, facts["labels"])
    console.print(
        f"{workdir.path}: {steps:,} steps of {config.batch_size} of the {len(people):,} {unit}, "
        f"{' and '.join(recipe.views)}, in {recipe.dtype} on {jax.device_count()} "
        f"{jax.default_backend().upper()} device{'s' * (jax.device_count() > 1)}."
    )
    if not card.skeleton.can_mirror:
        console.print("The joints' names do not pair left with right, so no crop is mirrored.")
    if workdir.step is None and config.data.root:
        _warn_if_slow(recipe, card.model, steps)
    loop = Loop(
        trainer=recipe.trainer(card, steps),
        batches=recipe.batches(card, split, people),
        workdir=workdir,
        checkpoint_every=config.checkpoint_every,
        log_every=config.log_every,
    )
    return loop, card


def _warn_if_slow(recipe: Recipe, model: PoseModel, steps: int) -> None:
    if not ops.on_cpu():
        return
    per_crop = 4 * model.operations  # three passes, at about three quarters of the full rate
    crops = steps * recipe.config.batch_size * len(recipe.views)
    seconds = crops * per_crop / product_rate(recipe.dtype) / jax.process_count()
    if seconds > LONG_RUN_SECONDS:
        console.print(
            f"No GPU was found: on this CPU the run would take about {duration(seconds)}.\n"
            "For a CPU there are --config=mape_vit:demo (no data needed) and --config=mape_vit:cpu "
            "(a real model). For an NVIDIA GPU, install jaxpose's `cuda` extra."
        )


@contextlib.contextmanager
def _stop_on_signal() -> Generator[Callable[[], bool]]:
    """Ctrl-C and SIGTERM ask the loop to save and stop. `kill -9` is safe too, but loses steps."""
    asked = threading.Event()
    before = {
        number: signal.signal(number, lambda *_: asked.set())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield asked.is_set
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
