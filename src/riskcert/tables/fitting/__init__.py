"""One file for each default learner: it fits with scikit-learn or SciPy and returns plain arrays."""
