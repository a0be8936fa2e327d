"""The error that users see without a traceback."""


class InputError(ValueError):
    """Bad input. The message names the value, the rule and the remedy."""
