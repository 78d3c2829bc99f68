"""The builders by name. Each is imported when first used, since some need slow libraries."""

from cellbasis.core.messages import InputError, Message, Option

BUILDERS = {
    "weighted": "cellbasis.registry.builders.weighted.builder:build_summarised",
    "immunostates": "cellbasis.registry.builders.immunostates.builder:build",
    "abis": "cellbasis.registry.builders.abis:build",
}
DEFAULT_BUILDER = "weighted"
NO_KNOWN_COLUMN = Message(
    "None of the matrix's columns is a known cell type. Import it again with ", Option("labels"), "."
)


def checked_builder(name: str) -> str:
    if name not in BUILDERS:
        raise InputError(f"There is no builder {name!r}. Choose from {', '.join(BUILDERS)}.")
    return name
