"""Writes a small file so that a crash leaves either the old one or the new."""

import os
from pathlib import Path


def write_durably(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.new")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
