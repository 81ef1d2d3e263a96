"""Train a model and prove an upper bound on its true error."""
