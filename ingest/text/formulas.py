"""The apostrophe that keeps a spreadsheet from running text as a formula: putting it on, and taking it off."""

import re

_FORMULA = re.compile(r"'*\s*[-=+@]")
_GUARD = re.compile(r"(?<![^\t])'(?='*[^\S\t]*[-=+@])")


def guarded(text: str) -> str:
    """Text that already looks guarded gets another apostrophe, so that reading gives it back as it was."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(row: str) -> str:
    """A row of cells that are joined by tabs, each without its guard."""
    return _GUARD.sub("", row) if "'" in row else row
