"""Errors that a user can act on. The command line prints them and exits with 2."""


class UsageError(Exception):
    """Raised for invalid input or configuration. The message names the object, the value and the fix."""


class StoreError(UsageError):
    """The store cannot be read or written."""


class CorruptObjectError(StoreError):
    """A stored object is missing or does not match its digest."""
