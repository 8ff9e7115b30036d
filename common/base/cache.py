"""Where things are kept that can be made again."""

import contextlib
import os
import tempfile
from pathlib import Path

from longloom.common.base.errors import require


def cache_folder(name: str) -> Path:
    """Returns a folder for what can be made again. Sandboxes get one among the temporary files."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
    folder = Path(os.environ.get("LONGLOOM_CACHE") or home / "longloom") / name
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        return folder.absolute()
    fallback = Path(tempfile.gettempdir(), f"longloom-{os.getuid()}")
    fallback.mkdir(mode=0o700, exist_ok=True)
    require(
        fallback.lstat().st_uid == os.getuid(),
        f"Cannot write to {folder}. Set LONGLOOM_CACHE to a folder of your own.",
    )
    (fallback / name).mkdir(exist_ok=True)
    return fallback / name
