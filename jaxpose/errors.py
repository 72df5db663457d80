"""The one exception that stands for a fault the user can mend."""


class UserError(Exception):
    """Its message names the place, the cause and the remedy; the command line shows only that."""


class FetchError(UserError):
    """A download failed. Its message says what to fetch by other means."""
