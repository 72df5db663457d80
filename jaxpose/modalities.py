"""Names of the kinds of light. A model stores its own list, whose order indexes MSBN."""

VISIBLE = "visible"
INFRARED = "infrared"
DARK = "dark"
MODALITIES = (VISIBLE, INFRARED)  # those that a record has a frame for
ALL_MODALITIES = (*MODALITIES, DARK)

# The subscripts of the papers' score names, as in AP_v and AP_ir.
SUFFIXES = {VISIBLE: "v", INFRARED: "ir"}


def camera_of(modality: str) -> str:
    """A dark picture is a visible frame, and is stored and scored as one."""
    return VISIBLE if modality == DARK else modality
