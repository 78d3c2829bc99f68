"""Files beside a store are as private, and as shared, as the store itself."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def copy_permissions(model: Path, path: Path) -> None:
    """Give `path` the model's mode, and as much of its ownership as this user may give away."""
    about = model.stat()
    mode = stat.S_IMODE(about.st_mode) & 0o666
    if hasattr(os, "chown"):
        for owner in ((-1, about.st_gid), (about.st_uid, -1)):
            with suppress(OSError):
                os.chown(path, *owner)
        if path.stat().st_gid != about.st_gid:  # another group must get no more than everyone does
            mode = mode & ~0o070 | (mode & 0o007) << 3
    if path.is_dir():
        mode |= 0o700 | (mode & 0o444) >> 2
    path.chmod(mode)


def create_like(model: Path, path: Path) -> None:
    """Make an empty file that is at no moment more open than the model. Raises FileExistsError if there is one."""
    if not model.exists():
        path.touch(exist_ok=False)
        return
    path.touch(0o600, exist_ok=False)
    copy_permissions(model, path)
