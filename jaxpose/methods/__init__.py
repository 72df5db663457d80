"""Training objectives: pure functions from variables, a batch and a key to a loss."""
