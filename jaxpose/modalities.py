"""Names of the kinds of light. A model stores its own list, whose order indexes MSBN."""

VISIBLE = "visible"
INFRARED = "infrared"
MODALITIES = (VISIBLE, INFRARED)

# The subscripts of the papers' score names, as in AP_v and AP_ir.
SUFFIXES = {VISIBLE: "v", INFRARED: "ir"}
