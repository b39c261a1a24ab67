"""Writing a file so that a reader, or a crash, sees either the old one or the new."""

import os
import shutil
import tempfile
from pathlib import Path


def replace_atomically(path: Path, data: bytes) -> None:
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".tunewright-") as folder:
        with (draft := Path(folder, target.name)).open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
