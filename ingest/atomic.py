"""Writing a file whole or not at all: a failure or a kill leaves what was there before."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from cellbasis.core.messages import InputError

MOST_LINKS = 40


@contextmanager
def replacing(path: Path, *, make_folders: bool = False) -> Iterator[Path]:
    """A draft to write, which becomes `path` only if the block ends well.

    The draft has the same name, in a new private folder. A file that it replaces passes on its permissions, and a
    link is followed. A pipe or device cannot be replaced, so it is sent the finished draft.
    """
    try:
        if make_folders:
            path.parent.mkdir(parents=True, exist_ok=True)
        require_writable(path)
        target = None if is_stream(path) else real_path(path)
        with TemporaryDirectory(prefix=".cellbasis-draft-", dir=target and target.parent) as folder:
            draft = Path(folder, path.name)
            yield draft
            if target is None:
                _send(draft, path)
            else:
                put_in_place(draft, target, target if target.exists() else None)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def require_writable(path: Path) -> None:
    """Refuse a place that `replacing` would fail at."""
    if is_stream(path):
        return
    target = real_path(path)
    try:
        is_folder = stat.S_ISDIR(target.stat().st_mode)
    except (FileNotFoundError, NotADirectoryError):
        is_folder = False
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    if is_folder or not target.parent.is_dir():
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only. Choose another folder.")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"Cannot write {path}: the file is read-only. Choose another name.")


def real_path(path: Path) -> Path:
    """Unlike `Path.resolve`, it does not raise on a circle of links."""
    return Path(os.path.realpath(path))


def is_stream(path: Path) -> bool:
    """Whether this is a pipe, a device or an open descriptor, such as /dev/stdout or `-`."""
    try:
        if _descriptor(path) is not None:
            return True
        mode = path.stat().st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)


def _descriptor(path: Path) -> int | None:
    """/dev/stdout may lead to a file that the shell is appending to, which must not be opened afresh."""
    if str(path) == "-":
        return 1
    for _ in range(MOST_LINKS):
        if path.name.isdecimal() and real_path(path.parent) == real_path(Path("/dev/fd")):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _send(draft: Path, stream: Path) -> None:
    descriptor = _descriptor(stream)
    sys.stdout.flush()
    with (
        draft.open("rb") as content,
        stream.open("wb") if descriptor is None else open(descriptor, "wb", closefd=False) as sink,
    ):
        shutil.copyfileobj(content, sink)


def put_in_place(draft: Path, target: Path, like: Path | None) -> None:
    """Rename a finished draft, with the permissions of `like`, so that it survives a loss of power."""
    with draft.open("rb+") as content:
        os.fsync(content.fileno())
    if like:
        if not like.is_file():
            raise OSError(errno.EINVAL, "it is not an ordinary file")
        copy_permissions(like, draft)
    try:
        draft.replace(target)
    except PermissionError as error:
        if getattr(error, "winerror", None):  # Windows replaces no file that is open
            raise OSError(error.errno, "another program has it open. Close that, and try again") from error
        raise
    with suppress(OSError):  # Windows opens no folder, and some file systems sync none
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the old file's mode, and as much of its ownership as this user may give away."""
    about = old.stat()
    mode = stat.S_IMODE(about.st_mode) & 0o777
    if hasattr(os, "chown"):
        for owner in ((-1, about.st_gid), (about.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, *owner)
    if new.stat().st_gid != about.st_gid:  # another group must get no more than everyone does
        mode = mode & ~0o070 | (mode & 0o007) << 3
    else:
        shutil.copystat(old, new)  # for its access control list
        os.utime(new)
    new.chmod(mode | 0o700 | (mode & 0o444) >> 2 if new.is_dir() else mode)  # whoever may read may enter a folder


def create_like(model: Path, path: Path) -> None:
    """Make an empty file that is at no moment more open than the model. Raises FileExistsError if there is one."""
    if not model.exists():
        path.touch(exist_ok=False)
        return
    path.touch(0o600, exist_ok=False)
    copy_permissions(model, path)
