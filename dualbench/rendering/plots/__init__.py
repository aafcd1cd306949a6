"""Plots of plain arrays. Importing a module of this package loads matplotlib."""

from pathlib import Path

from dualbench.errors import DualbenchError, SourceLocation

FORMATS = ("png", "svg", "pdf")


def get_image_format(path: str | Path) -> str:
    extension = Path(path).suffix.lower().removeprefix(".")
    if extension not in FORMATS:
        cause = f"the file extension {extension!r} is not an image format"
        raise DualbenchError(cause, "End the name with .png, .svg or .pdf.", SourceLocation(str(path)))
    return extension
