"""Certified votes over finitely many fixed members: bagged trees, or any predictors with unseen rows."""
