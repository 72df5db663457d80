"""Checks a translator's config, and turns it into ICSTN's phases of training."""

import dataclasses
import hashlib
import math
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax

from jaxpose.cli import checks, translate
from jaxpose.cli.config import TRANSLATOR_METHODS
from jaxpose.cli.console import console, progress_bar
from jaxpose.cli.phases import Phase, loops_for
from jaxpose.data.pairs import PairExamples
from jaxpose.errors import FetchError, UserError
from jaxpose.formats.files import read_bytes, write_atomically
from jaxpose.formats.images import encode_png
from jaxpose.formats.instances import Picture
from jaxpose.formats.pairs import MSRS_LABELS, Pair, read_pairs
from jaxpose.inference.translation import SEGMENTER, Learned, open_masks
from jaxpose.infrared.levels import COOL, HOT
from jaxpose.infrared.views import ViewMaker
from jaxpose.methods.icstn import STYLE, AmgStage, CstmStage, WarmUp
from jaxpose.models.icstn import Icstn
from jaxpose.models.style import StyleNetwork
from jaxpose.models.variables import Variables, initialize, under
from jaxpose.report.page import HELD_OUT, write_report
from jaxpose.training import hosts
from jaxpose.training.devices import compute_dtype, describe_devices
from jaxpose.training.loop import Loop
from jaxpose.training.optimizer import Optimizer
from jaxpose.training.workdir import Workdir
from jaxpose.weights.card import TranslatorCard
from jaxpose.weights.style import read_style_network

_AT_LEAST = {
    0: "seed steps data.held_out model.cstm_depth model.amg_depth optimizer.warmup_steps cstm.gan "
    "cstm.cycle cstm.content cstm.style cstm.cross cstm.edge cstm.pixel cstm.pool amg.batch_size "
    "amg.style amg.pixel amg.hot_pixel amg.hot_chance amg.learning_rate warm_up.share",
    1: "batch_size epochs checkpoint_every log_every model.width model.heat_levels amg.epochs "
    "cstm.discriminator_width amg.hot_zoom",
    32: "model.longest_side",
    -1: "data.workers",
}
_SMALLEST_CROP = 32  # that leaves the discriminator a patch
_CYCLEGAN = dict.fromkeys(("content", "style", "cross", "edge", "pixel"), 0.0)


class TranslatorRun:
    def __init__(self, config: Any) -> None:
        self.config, self.has_amg = config, config.method == "icstn"
        self.amg_batch = config.amg.batch_size or config.batch_size
        self._check()
        self.optimizer = Optimizer(
            schedule="linear", weight_decay=0.0, clip_norm=0.0, **config.optimizer
        )
        self.model = Icstn(
            config.model.heat_levels * self.has_amg,
            config.model.width,
            config.model.cstm_depth,
            config.model.amg_depth,
            compute_dtype(config.precision),
        )
        root = Path(config.data.root).expanduser()
        last_root = Path((self.has_amg and config.data.amg_root) or root).expanduser()
        last_pairs, self.held_out = self._split(last_root)
        self.cstm_pairs = last_pairs if root.resolve() == last_root.resolve() else read_pairs(root)
        self.amg_pairs, self.masks = last_pairs if self.has_amg else [], None
        if self.has_amg:
            labels = last_root / MSRS_LABELS
            self.masks = open_masks(config.data.masks or (labels if labels.is_dir() else SEGMENTER))

    def plan(self, workdir: Workdir) -> list[Loop]:
        config, (network, style_variables) = self.config, self._style
        warm_up, cstm, amg = steps = self._steps()
        pairs = [*dict.fromkeys([*self.cstm_pairs, *self.amg_pairs, *self.held_out])]
        fingerprint = self._fingerprint(pairs, style_variables)
        if workdir.step is None:
            for pair in pairs:
                pair.pictures()  # so that a bad file is named now, and not hours later
        else:
            workdir.check_data(fingerprint, "other pairs, masks or style weights")
            console.print(f"Resuming from step {workdir.step}.")
        if workdir.step is None and hosts.is_leader():
            card = TranslatorCard(
                model=self.model,
                longest_side=config.model.longest_side,
                cstm_steps=warm_up + cstm,
                style_network=config.style_network if network else None,
                masks=self.masks.identity if self.masks else None,
            )
            workdir.write(config.to_dict(), card, sum(steps), fingerprint)
        phases = self._phases(self._levels(workdir.levels / fingerprint[:8]), steps)
        second = f", then {amg:,} of AMG on {len(self.amg_pairs):,}" * self.has_amg
        console.print(
            f"{workdir.path}: {warm_up + cstm:,} steps of CSTM on {len(self.cstm_pairs):,} "
            f"pairs{second}, {describe_devices(self.model.dtype)}."
        )
        fresh = partial(initialize, self.model, config.seed, {})
        return loops_for(phases, config, workdir, fresh, constants=style_variables)

    def _phases(self, levels: list[Path], steps: tuple[int, int, int]) -> list[Phase]:
        config, (network, _) = self.config, self._style
        weights = config.cstm.to_dict() | (_CYCLEGAN if config.method == "cyclegan" else {})
        examples = partial(
            PairExamples, crop_size=config.crop.size, longest_side=config.model.longest_side
        )
        whole = examples(pairs=self.cstm_pairs, resize=weights.pop("resize"))
        cstm = CstmStage(
            model=self.model,
            style_network=network if weights["content"] or weights["style"] else None,
            crop_size=config.crop.size,
            **weights,
        )
        amg = AmgStage(
            model=self.model,
            style_network=network if config.amg.style else None,
            **{name: config.amg[name] for name in ("style", "pixel", "hot_pixel")},
        )
        aiming = {name: config.amg[name] for name in ("hot_chance", "hot_zoom")}
        masked = examples(pairs=self.amg_pairs, levels=levels, **aiming)
        usual = self.optimizer
        # Without a discriminator, Adam can keep its usual momentum.
        warm = dataclasses.replace(usual, learning_rate=config.warm_up.learning_rate, beta1=0.9)
        rate = config.amg.learning_rate or usual.learning_rate
        return [
            Phase(WarmUp(model=self.model), warm, whole, steps[0]),
            Phase(cstm, usual, whole, steps[1]),
            Phase(
                amg,
                dataclasses.replace(usual, learning_rate=rate),
                masked,
                steps[2],
                self.amg_batch,
            ),
        ]

    def finish(self, workdir: Workdir) -> None:
        if not hosts.is_leader():
            return
        if self.held_out:
            summary = translate.translate(
                ViewMaker(Learned(workdir.path), self.masks),
                {pair.name: pair.visible for pair in self.held_out},
                {pair.name: pair.infrared for pair in self.held_out},
                workdir.evaluations / HELD_OUT,
            )
            if summary["failed"]:
                raise UserError(summary["failed"][0])
            translate.show(summary)
        console.print(f"Report: {write_report(workdir.path)}")

    def _check(self) -> None:
        config = self.config
        checks.check_fields(config, {"method": TRANSLATOR_METHODS}, _AT_LEAST)
        checks.check_size(config, "crop.size", _SMALLEST_CROP)
        if config.cstm.resize:
            checks.check_size(config, "cstm.resize", _SMALLEST_CROP)
        checks.check_batch("batch_size", config.batch_size)
        checks.check_batch("amg.batch_size", self.amg_batch if self.has_amg else 0)
        faults = {
            f"model.heat_levels is 1 to {COOL}.": config.model.heat_levels > COOL,
            "warm_up.learning_rate must be above 0.": config.warm_up.learning_rate <= 0,
            "amg.share lies between 0 and 1.": not 0 < config.amg.share < 1,
            "amg.hot_chance lies between 0 and 1.": config.amg.hot_chance > 1,
            "steps must be 2 or more, as each stage needs one.": self.has_amg and config.steps == 1,
            "data.held_out is a share of the pairs, below 1.": config.data.held_out >= 1,
            "warm_up.share is a share of CSTM's steps, below 1.": config.warm_up.share >= 1,
            "Give a folder of image pairs, such as RoadScene's, as --config.data.root.": (
                not config.data.root
            ),
        }
        for message in filter(faults.get, faults):
            raise UserError(message)

    def _split(self, root: Path) -> tuple[list[Pair], list[Pair]]:
        """Those to train on, and those to score."""
        pairs = read_pairs(root)
        # One stretch, as neighbours by name are often frames of one scene.
        count = min(round(self.config.data.held_out * len(pairs)), len(pairs) - 1)
        return pairs[count:], pairs[:count]

    def _steps(self) -> tuple[int, int, int]:
        """Of the warm-up, of CSTM and of AMG."""
        config = self.config
        if config.steps:
            amg = min(math.ceil(config.amg.share * config.steps), config.steps - 1) * self.has_amg
            first = config.steps - amg
        else:
            amg = math.ceil(config.amg.epochs * len(self.amg_pairs) / self.amg_batch)
            first = math.ceil(config.epochs * len(self.cstm_pairs) / config.batch_size)
        # Plain CycleGAN never sees which pictures belong together.
        warm_up = int(config.warm_up.share * first) * (config.method != "cyclegan")
        return warm_up, first - warm_up, amg

    @cached_property
    def _style(self) -> tuple[StyleNetwork | None, Variables]:
        config = self.config
        in_cstm = config.method != "cyclegan" and (config.cstm.content or config.cstm.style)
        if not config.style_network or not (in_cstm or (self.has_amg and config.amg.style)):
            return None, {}
        try:
            network, variables = read_style_network(config.style_network)
        except FetchError as error:
            raise UserError(
                f"{error}\nA ResNet serves too: --config.style_network=timm/resnet18.tv_in1k"
            ) from error
        return network.clone(dtype=self.model.dtype), under(STYLE, variables)

    def _fingerprint(self, pairs: list[Pair], style_variables: Variables) -> str:
        digest = hashlib.sha256(self.masks.identity.encode() if self.masks else b"")
        for path in (path for pair in pairs for path in (pair.visible, pair.infrared)):
            digest.update(read_bytes(path))
        for name in sorted(style_variables):
            digest.update(style_variables[name])
        return digest.hexdigest()

    def _levels(self, folder: Path) -> list[Path]:
        """Each level map is made once, and kept for a resumed run."""
        paths = [folder / f"{pair.name}.png" for pair in self.amg_pairs]
        wanted = [*zip(self.amg_pairs, paths, strict=True)]
        share = wanted[jax.process_index() :: jax.process_count()]
        if (masks := self.masks) and (missing := [x for x in share if not x[1].exists()]):
            masks.check([Picture(pair.name) for pair in self.amg_pairs + self.held_out])
            hot = 0
            with progress_bar("Making masks", "images") as progress:
                for done, (pair, path) in enumerate(missing, 1):
                    levels = masks(pair.pictures()[0], Picture(pair.name))
                    write_atomically(path, encode_png(levels))
                    hot += HOT in levels
                    progress(done, len(missing), f"{hot} with people or animals")
        hosts.gather(None)
        return paths
