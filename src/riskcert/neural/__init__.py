"""Distributions over the weights of any PyTorch module: checks, draws, training and certificates."""
