"""Errors that the user can fix. The command line prints them without a traceback."""


class RsPluginsError(Exception):
    """The message names the cause and the remedy."""


class InputError(RsPluginsError, ValueError):
    """A file, a folder, a setting or an argument is wrong."""


class InstallError(RsPluginsError, RuntimeError):
    """Something is missing from this environment, or broken."""
