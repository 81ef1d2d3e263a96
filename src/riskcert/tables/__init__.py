"""Tables: reading, encoding, learners and the scikit-learn estimator."""
