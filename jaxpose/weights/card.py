"""All that weights need beside them to turn pixels into joints."""

import dataclasses
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from jaxpose.data.preprocessing import Preprocessing
from jaxpose.keypoints.skeleton import Skeleton
from jaxpose.keypoints.udp import UdpCodec
from jaxpose.models.vitpose import ViTPose

# All but Flax's bookkeeping, and the choices that each machine makes for itself.
_STORED = [
    name
    for name in inspect.signature(ViTPose).parameters
    if name not in ("parent", "name", "dtype", "remat")
]


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    model: ViTPose
    skeleton: Skeleton
    preprocessing: Preprocessing
    modalities: tuple[str, ...]  # those it was trained on, in the order of MSBN's rows
    sigma: float = 2.0
    softmax: bool = False

    @property
    def codec(self) -> UdpCodec:
        return UdpCodec(
            input_size=self.model.input_size,
            heatmap_size=self.model.heatmap_size,
            sigma=self.sigma,
            softmax=self.softmax,
        )

    def row(self, modality: str) -> int:
        """Its index in MSBN. A model without MSBN treats every modality alike."""
        return self.modalities.index(modality) if self.model.modalities > 1 else 0

    def to_json(self) -> dict[str, Any]:
        return {
            "architecture": "vitpose",
            "model": {name: getattr(self.model, name) for name in _STORED},
            "skeleton": dataclasses.asdict(self.skeleton),
            "preprocessing": dataclasses.asdict(self.preprocessing),
            "codec": {"name": "udp", "sigma": self.sigma, "softmax": self.softmax},
            "modalities": self.modalities,
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            model=ViTPose(**_with_tuples(fields["model"])),
            skeleton=Skeleton.from_json(fields["skeleton"]),
            preprocessing=Preprocessing(**_with_tuples(fields["preprocessing"])),
            modalities=tuple(fields["modalities"]),
            sigma=fields["codec"]["sigma"],
            softmax=fields["codec"]["softmax"],
        )


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
