"""What the options of several commands share."""

from typing import Any

EMPTY = "For capacitances: frames of the pipe with only the phase of lower permittivity."
FULL = "For capacitances: frames of the pipe with only the other phase."


def refuse(case: str, **options: Any) -> None:
    """An option that would be ignored is an error."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise ValueError(f"--{name.replace('_', '-')} does not apply to {case}.")
