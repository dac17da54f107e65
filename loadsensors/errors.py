"""The failures we expect. Each prints as one message, with no traceback."""


class Error(Exception):
    exit_status = 1


class ConfigError(Error):
    """A wrong config or command line."""

    exit_status = 2


class Busy(Error):
    """What was asked for is taken now, and may be free later."""

    exit_status = 3


class Refused(Error):
    """A request that can never be met."""

    exit_status = 2


class Forbidden(Error):
    """The caller may not do this."""


class NotFound(Error):
    """There is no such pool or lease."""


class LeaseLost(Error):
    """A lease has ended, or may have, while a program was using its cells."""


class Unavailable(Error):
    """A server cannot be reached, or cannot work now."""


class ProbeError(Error):
    """A probe could not measure. The message becomes its reason."""


class CommandError(Error):
    """A program could not start, failed, or printed too much."""


class CommandTimeout(CommandError):
    """A program did not finish in time, and was killed."""


class GridEngineError(Error):
    """Grid Engine refused, could not be reached, or gave an answer we cannot read."""


def describe(error: BaseException) -> str:
    """The cause in words, with the exception's class only where it was not expected."""
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"
