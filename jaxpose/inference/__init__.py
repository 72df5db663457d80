"""Trained weights to joints."""
