"""Skeletons, geometry, and the codecs between joints and heatmaps."""
