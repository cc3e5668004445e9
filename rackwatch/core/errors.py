"""Bad input and "try later" have different types, because they have different fates."""


class InputError(ValueError):
    """The error for a file, message or setting that is wrong.

    The text names the place and the cause.
    """


class LimitError(InputError):
    """The error for input that is larger than a stated limit."""


class UnavailableError(RuntimeError):
    """The error for something that we depend on and that cannot serve now.

    Nothing is lost by trying again.
    """
