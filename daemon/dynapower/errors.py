"""The errors that people are meant to read."""


class DynaPowerError(Exception):
    """Its message names the cause and, where there is one, the cure."""
