"""The package's exceptions and warnings."""


class MixClustError(ValueError):
    """Invalid input or params. The message names the cause and the remedy."""


class ModelError(MixClustError):
    """A saved model that is missing, damaged or of an unknown format."""


class MixClustWarning(UserWarning):
    """The result is valid, but differs from the request."""
