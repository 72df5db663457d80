"""LOL's dark photographs. They have no poses, and their bright twins are not read."""

from pathlib import Path

from jaxpose.errors import UserError
from jaxpose.formats.images import list_images

_FOLDERS = ("our485/low", "eval15/low", "low")


def list_lol(root: Path) -> list[Path]:
    """The training part, or else whichever part there is."""
    for folder in _FOLDERS:
        if paths := list_images(root / folder):
            return paths
    raise UserError(f"{root} is not LOL's folder, which has images in {' or '.join(_FOLDERS)}.")
