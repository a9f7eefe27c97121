import sys
import warnings
from collections.abc import Iterable
from enum import IntEnum


class Failure(IntEnum):
    """Why a call failed. Later releases may add kinds."""

    USAGE = 1  # the request itself is wrong: an unknown option, layout or extension
    IO = 2  # the system refused: no such file, no permission, no space, no network
    UNSUPPORTED = 3  # a format or dtype that cannot be read, or that the output cannot hold
    DAMAGED = 4  # cut short, a wrong checksum, or at odds with itself
    LIMIT = 5  # past a stated limit on size, nesting or count
    AMBIGUOUS = 6  # several readings are possible, and an option must choose
    UNKNOWN_FAMILY = 7  # no plugin recognises the checkpoint
    MISFIT = 8  # a tensor is missing, unaccounted for, misshapen or would lose its value
    BAD_PLAN = 9  # a plan does not hold together
    PLUGIN = 10  # a plugin failed or broke its contract
    HELPER = 11  # a helper program is missing or died
    EXISTS = 12  # the output is already there, or is the input
    CANCELLED = 13


class Error(Exception):
    """A refusal. The message is safe to print, and `kind` says what sort it is."""

    __module__ = "weightport"

    def __init__(self, kind: int, message: str) -> None:
        super().__init__(kind, message)
        self.kind = Failure(kind)

    def __str__(self) -> str:
        return str(self.args[1])


class Warning(UserWarning):
    """What the command line prints as a warning."""

    __module__ = "weightport"


def warn(messages: Iterable[str]) -> None:
    """Each points at the line that called the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, Warning, stacklevel=level)
