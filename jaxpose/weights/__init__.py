"""Weights on disk: import and export."""
