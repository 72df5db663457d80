"""Pictures for dark frames: the score against brightness, and what MHFCL's RHR makes of them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from jaxpose.formats.images import DARK_MEAN, luma, to_bytes
from jaxpose.formats.record import Split
from jaxpose.inference.estimator import Estimator
from jaxpose.inference.evaluation import Scene
from jaxpose.keypoints import geometry
from jaxpose.modalities import VISIBLE
from jaxpose.models.mhfcl import Mhfcl
from jaxpose.report.gallery import Match, matches
from jaxpose.report.overlay import draw_pose

_PEOPLE, _BINS, _BLACK = 4, 8, 0.05  # the last is a mean of 255, for a logarithmic axis


def dark_figures(estimator: Estimator, split: Split, scenes: Sequence[Scene]) -> dict[str, Figure]:
    ranked = sorted(matches(scenes, VISIBLE, split.skeleton), key=lambda match: -match.oks)
    levels = np.maximum([scenes[match.record].brightness for match in ranked], _BLACK)
    figures = {}
    if len(ranked) and np.quantile(levels, 0.25) < DARK_MEAN:
        figures["brightness"] = _against_brightness(levels, np.array([x.oks for x in ranked]))
    if ranked and isinstance(estimator.card.model, Mhfcl):
        places = np.unique(np.linspace(0, 0.75 * (len(ranked) - 1), _PEOPLE).round().astype(int))
        figures |= _retinex(estimator, split, [ranked[place] for place in places])
    return figures


def _against_brightness(levels: np.ndarray, oks: np.ndarray) -> Figure:
    figure = Figure(figsize=(7, 4), dpi=110, layout="constrained")
    axes = figure.add_subplot(
        xscale="log", xlabel="The frame's mean, of 255", ylabel="OKS", ylim=(-0.02, 1.02)
    )
    axes.scatter(levels, oks, s=10, alpha=0.35, linewidths=0, label="a person")
    parts = np.array_split(np.argsort(levels), min(_BINS, -(-len(levels) // 5)))
    means = np.array([(np.median(levels[part]), oks[part].mean()) for part in parts])
    axes.plot(*means.T, "o-", color="#e8710a", label="the mean of equal groups")
    axes.set_xlim(levels.min() / 1.5, levels.max() * 1.5)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _retinex(estimator: Estimator, split: Split, shown: list[Match]) -> dict[str, Figure]:
    card = estimator.card
    rows = []
    for match in shown:
        frame = split.records[match.record][VISIBLE]
        pixels = frame.pixels()
        transform = card.preprocessing.transform(frame.people.boxes[match.person])
        raw, bright, given = (
            steps.crop(pixels, transform, card.modality_for(pixels, VISIBLE)) * np.ones(3, "f4")
            for steps in (x.preprocessing for x in (*map(card.with_gain, (False, True)), card))
        )
        layers = estimator.run("decompose", card.preprocessing.normalize(given)[None])[1][0]
        canvas = to_bytes(bright)
        if match.pose:
            joints = geometry.apply(transform, match.pose.keypoints[:, :2])
            draw_pose(
                canvas, joints, split.skeleton, frame.people.keypoints[match.person, :, 2] > 0
            )
        rows.append((raw, bright, layers[..., :3], layers[..., 3], canvas))

    titles = ("Input", "Input, brightened", "Reflectance", "Illumination", "Pose")
    figure = Figure(figsize=(9, 0.3 + 2.35 * len(rows)), dpi=110, layout="constrained")
    for index, row in enumerate(figure.subplots(len(rows), len(titles), squeeze=False)):
        for axes, title, picture in zip(row, titles, rows[index], strict=True):
            axes.imshow(picture, cmap="gray")
            axes.set(xticks=[], yticks=[], title="" if index else title)
    return {"retinex": figure, "spectrum": _spectra([row[0] for row in rows], [x[2] for x in rows])}


def _spectra(inputs: list[np.ndarray], reflectances: list[np.ndarray]) -> Figure:
    powers = {
        title: np.mean([_power(picture) for picture in pictures], axis=0)
        for title, pictures in (("Input", inputs), ("Reflectance", reflectances))
    }
    decibels = {title: 10 * np.log10(power + 1e-12) for title, power in powers.items()}
    low, high = np.quantile([*decibels.values()], [0.02, 0.999])
    figure = Figure(figsize=(11, 3.6), dpi=110, layout="constrained")
    *panels, profile = figure.subplots(1, 3, width_ratios=(1, 1, 1.5))
    height, width = inputs[0].shape[:2]
    radius = np.fft.fftshift(np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width)))
    rings = np.round(radius * min(height, width)).astype(int).ravel()
    for axes, (title, spectrum) in zip(panels, decibels.items(), strict=True):
        axes.imshow(spectrum, cmap="magma", vmin=low, vmax=high, extent=(-0.5, 0.5, -0.5, 0.5))
        axes.set(title=title, xlabel="cycles a pixel")
        by_ring = (np.bincount(rings, spectrum.ravel()) / np.bincount(rings))[1:]
        profile.plot(np.arange(1, len(by_ring) + 1) / min(height, width), by_ring, label=title)
    profile.set(title="By frequency", xlabel="cycles a pixel", ylabel="dB", xlim=(0, 0.5))
    profile.grid(alpha=0.3)
    profile.legend(frameon=False)
    return figure


def _power(picture: np.ndarray) -> np.ndarray:
    """As shares of the whole, so that brightness does not count. A taper hides the crop's edges."""
    grey = luma(np.ascontiguousarray(picture))
    tapered = (grey - grey.mean()) * np.outer(*map(np.hanning, grey.shape))
    power = np.abs(np.fft.fftshift(np.fft.fft2(tapered))) ** 2
    return power / max(power.sum(), 1e-30)
