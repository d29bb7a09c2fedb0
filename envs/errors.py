"""The errors that data sources raise."""


class DataError(Exception):
    """Data is missing, malformed or unfit for the request. The message is meant for the user."""


class MissingData(DataError):
    """A file that the settings name is not there."""
