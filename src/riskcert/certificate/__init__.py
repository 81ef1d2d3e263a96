"""Certificates: their records, files, arithmetic and summary. Nothing here imports PyTorch."""
