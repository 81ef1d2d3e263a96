"""Step 1 over any posterior: plans, chunks, workers and checkpoints. Nothing here needs PyTorch."""
