"""How a subcommand fails."""


class CommandError(Exception):
    """A problem with the user's input, reported as one line with no traceback."""
