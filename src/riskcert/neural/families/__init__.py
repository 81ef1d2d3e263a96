"""Posterior families. Each is a `Factor` for one parameter, in one file."""
