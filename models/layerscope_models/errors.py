"""Failures that a user can mend. Every message is one line that gives the cause and the remedy."""


class BadInput(Exception):
    """A spec, config, checkpoint, image, prompt or data set that cannot be used as it is."""


class Missing(BadInput):
    """A model, file or package that is not there or cannot be fetched."""


class TooLarge(BadInput):
    """An input past a stated limit."""
