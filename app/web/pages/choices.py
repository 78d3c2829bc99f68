"""What the pages' lists offer."""

from typing import Any

from cellbasis.analysis.studies.wording import counted
from cellbasis.core.options import BUILT_IN, BUILT_INS
from cellbasis.registry.versions.supplied import built_in
from cellbasis.web.pages.rendering import rows
from cellbasis.web.service import Service

MADE_FOR = {"blood": "for blood and PBMC", "tissue": "for tumours and tissues", "mouse": "for any tissue of mice"}


def versions(lab: Service) -> list[dict[str, Any]]:
    """Newest first within each name, with the built-in matrices even before a run has brought them into the store."""
    listed = rows(lab.read(lab.store.basis.list).iloc[::-1])
    stored = {row["name"] for row in listed}
    listed += [_shipped(name) for name in BUILT_INS if name not in stored]
    listed.sort(key=lambda row: (row["name"] != BUILT_IN, row["name"] not in BUILT_INS, row["name"]))
    for row in listed:
        parts = (
            MADE_FOR.get(row["name"]),
            counted(row["n_cell_types"], "type"),
            not row["promoted"] and "not promoted",
        )
        row |= {"ref": f"{row['name']}@{row['version']}", "purpose": ", ".join(part for part in parts if part)}
    return listed


def _shipped(name: str) -> dict[str, Any]:
    genes, cell_types = built_in(name).values.shape
    unrecorded = dict.fromkeys(("parent", "created_at", "created_by"))
    state = {"version": 1, "promoted": True, "retired": False, "aliases": "current", "made_by": "built-in"}
    return {"name": name, "n_genes": genes, "n_cell_types": cell_types, **state, **unrecorded}


def datasets(lab: Service, *, retired_too: bool = False) -> list[dict[str, Any]]:
    return [row for row in rows(lab.read(lab.store.dataset.list)) if retired_too or not row["retired"]]


def cohorts(lab: Service, *, measured: bool = False) -> list[str]:
    in_use = [row for row in rows(lab.read(lab.store.cohort.list)) if not row["retired"]]
    return [row["name"] for row in in_use if row["measured"] or not measured]


def cell_types(lab: Service) -> list[str]:
    return sorted(lab.read(lab.store.types.tree).types, key=str.casefold)


def status(lab: Service) -> dict[str, dict[str, Any]]:
    return {row["name"]: row for row in rows(lab.read(lab.store.basis.status))}
