"""The names that a lab gives to datasets, cohorts, matrices and aliases."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from cellbasis.core.errors import InputError, NotFoundError, listing

LONGEST = 100


def checked_name(name: str, kind: str) -> str:
    """`@` starts a version and a slash makes a path, so a name holds neither."""
    if re.search(r"[@/\\]", name) or not name.isprintable() or name != name.strip() or not name.strip("."):
        raise InputError(f"{name!r} cannot name a {kind}. Use printable text without @, slashes or outer spaces.")
    if len(name) > LONGEST:
        raise InputError(f"The name of a {kind} can have at most {LONGEST} characters.")
    return name


def unknown(kind: str, name: str, known: Iterable[str]) -> NotFoundError:
    names = sorted(known)
    close = get_close_matches(name, names)
    hint = f"Did you mean {listing(close)}?" if close else f"The store holds: {listing(names) or 'none'}."
    return NotFoundError(f"There is no {kind} named {name!r}. {hint}")
