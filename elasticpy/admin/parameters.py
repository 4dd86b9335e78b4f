"""Telling an operator which parameter a rerun gets: its fire's own, or else the job's of today."""

from collections.abc import Sequence

from elasticpy.core.job.config import JobConfig
from elasticpy.core.job.masking import excerpt

_GIVEN = "It gets the parameter that its fire was given"
_PRESENT = "It gets the job's present parameter"


def parameter_notes(given: str | None, config: JobConfig | None) -> tuple[str, ...]:
    """One note, or none where there is no parameter at all."""
    if given is not None:
        return (f"{_GIVEN}, {excerpt('parameter', given)!r}.",)
    if config and config.parameter:
        return (f"{_PRESENT}, {excerpt('parameter', config.parameter)!r}.",)
    return ()


def find_parameter_note(notes: Sequence[str]) -> str:
    """Among a rerun's notes, for a front that shows it apart from the warnings."""
    found = (note for note in notes if note.startswith((_GIVEN, _PRESENT)))
    return next(found, f"{_PRESENT}, which is empty.")
