"""Weights on disk: import and export."""

# It has ViTPose-B's published accuracy, for a third of the arithmetic.
DEFAULT_MODEL = "usyd-community/vitpose-plus-small"
