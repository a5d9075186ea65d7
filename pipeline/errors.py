"""Errors whose message is written for the user. The command line prints them without a traceback."""


class GaitluError(Exception):
    """The job cannot be done (exit status 1)."""


class SettingsError(GaitluError):
    """The request itself is wrong: an unknown key, a value out of range (exit status 2)."""


class VideoError(GaitluError):
    """One video cannot be fetched or read. The other videos of a build go on."""
