"""Skeletons, geometry, and the codec between joints and heatmaps."""
