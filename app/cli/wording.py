"""Cures as they are typed in a shell."""

import shlex

from cellbasis.core.messages import Cure, Option

flags: dict[str, str] = {}
"""The running command's flag for each keyword, where it is not the keyword itself, as `--dataset` for `datasets`."""


def in_shell(cure: Cure) -> str:
    if isinstance(cure, Option):
        flag = flags.get(cure.name) or "--" + cure.name.replace("_", "-")
        return flag if cure.value is None else f"{flag} {shlex.quote(cure.value)}"
    command = ["cellbasis", cure.words, *map(shlex.quote, cure.arguments), *map(in_shell, cure.options)]
    return f"`{' '.join(command)}`"
