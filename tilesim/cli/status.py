"""Exit statuses."""

from enum import IntEnum


class Status(IntEnum):
    FINE = 0
    NOT_MET = 1  # a drift from the baseline, or a plan that does not fit
    BAD_INPUT = 2  # and any other failure
    INTERRUPTED = 130
