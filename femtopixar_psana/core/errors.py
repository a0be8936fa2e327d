"""The error that users see without a traceback."""


class InputError(ValueError):
    """Bad input. The message names the value, the rule and the remedy."""


class TooFewLasingOff(InputError):
    """The lasing-off run has too few shots to learn from."""


class NoLasing(InputError):
    """The lasing run shows too little lasing to learn from."""
