"""Files beside a store are as private, and as shared, as the store itself."""

from pathlib import Path

from cellbasis.ingest.atomic import pass_on_permissions


def copy_permissions(model: Path, path: Path) -> None:
    """Whoever may read the model may also enter a folder."""
    pass_on_permissions(model, path)
    if path.is_dir():
        mode = path.stat().st_mode & 0o777
        path.chmod(mode | 0o700 | (mode & 0o444) >> 2)


def create_like(model: Path, path: Path) -> None:
    """Make an empty file that is at no moment more open than the model. Raises FileExistsError if there is one."""
    if not model.exists():
        path.touch(exist_ok=False)
        return
    path.touch(0o600, exist_ok=False)
    copy_permissions(model, path)
