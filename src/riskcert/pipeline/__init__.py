"""Whole jobs: from a model and rows to a certificate."""
