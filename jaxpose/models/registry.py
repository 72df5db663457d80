"""The architectures by name. A line here offers one to configs and checkpoints."""

import importlib
from functools import partial
from typing import Any

from jaxpose.errors import UserError
from jaxpose.models.base import PoseModel
from jaxpose.models.vitpose import SIZES

_SHAPING = ("width", "stem_width", "stages", "depth", "heads", "patch", "decoder")


def architecture(place: str, **fields: Any) -> partial[PoseModel]:
    """`place` is `module.Class` within this package."""
    module, name = place.split(".")
    return partial(getattr(importlib.import_module(f"jaxpose.models.{module}"), name), **fields)


ARCHITECTURES = {
    "simplebaseline_r50": architecture("resnet.SimpleBaseline", width=64, stages=(3, 4, 6, 3)),
    "simplebaseline_r101": architecture("resnet.SimpleBaseline", width=64, stages=(3, 4, 23, 3)),
    "hrnet_w32": architecture("hrnet.HRNet", width=32),
    "hrnet_w48": architecture("hrnet.HRNet", width=48),
    "higherhrnet_w32": architecture("higherhrnet.HigherHRNet", width=32),
    "higherhrnet_w48": architecture("higherhrnet.HigherHRNet", width=48),
    "hrformer_b": architecture("hrformer.HRFormer", width=78),
    "vitpose_s": architecture("vitpose.ViTPose", **SIZES["S"]),
    "vitpose_b": architecture("vitpose.ViTPose", **SIZES["B"]),
    "vitpose_b_simple": architecture("vitpose.ViTPose", **SIZES["B"], decoder="simple"),
    "vitpose_l": architecture("vitpose.ViTPose", **SIZES["L"]),
    "vitpose_h": architecture("vitpose.ViTPose", **SIZES["H"]),
    "vpe": architecture("vitpose.ViTPose", **SIZES["B"] | {"depth": 11}),
    "mhfcl": architecture("mhfcl.Mhfcl", **SIZES["B"] | {"depth": 11}),
    "fepose_reconstruction": architecture("fepose.FEPose", **SIZES["B"]),
    "infpose_reconstruction": architecture("infpose.InfPose"),
}


def class_of(name: str) -> type[PoseModel]:
    kind = ARCHITECTURES[name].func
    assert isinstance(kind, type) and issubclass(kind, PoseModel)
    return kind


def family_of(kind: type[PoseModel]) -> str:
    """The name under which checkpoints store a class."""
    return kind.__name__.lower()


def name_of(model: PoseModel) -> str:
    """The name that gives this shape, or else the nearest name and what differs from it."""

    def changes(name: str) -> list[str]:
        named = ARCHITECTURES[name](joints=model.joints)
        fields = [x for x in _SHAPING if getattr(model, x, None) != getattr(named, x, None)]
        return [f"{field}={getattr(model, field)}".replace(" ", "") for field in fields]

    name = min(
        (x for x in ARCHITECTURES if class_of(x) is type(model)), key=lambda x: len(changes(x))
    )
    return " ".join([name, *changes(name)])


def class_of_family(family: str) -> type[PoseModel]:
    classes = {family_of(kind): kind for kind in map(class_of, ARCHITECTURES)}
    if family not in classes:
        raise UserError(
            f"The model is a {family!r}, which this jaxpose lacks. "
            "Upgrade jaxpose, or use the copy that trained it."
        )
    return classes[family]
