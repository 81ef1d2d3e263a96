"""Default models for image arrays."""
