"""Telling people that a run went wrong."""


class ErrorHandler:
    """What a job does about a run that failed or was lost, beyond recording it."""
