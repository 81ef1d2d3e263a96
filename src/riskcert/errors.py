"""The exceptions that riskcert raises on purpose."""


class RiskcertError(ValueError):
    """A refusal. The message names the input, what is wrong with it and what to do."""


class VerificationError(RiskcertError):
    """A certificate conflicts with its own arithmetic, its files or the data."""
