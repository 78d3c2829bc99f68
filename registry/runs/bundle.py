"""A run as one zip file that replays anywhere: matrix, input, settings, result, hashes and a methods paragraph."""

import io
import json
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.documents import table_from_document, table_to_document
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Expression
from cellbasis.core.hashing import hash_matrix
from cellbasis.core.results import Settings

FORMAT = 1
LARGEST_UNPACKED = 8_000_000_000


@dataclass(frozen=True, eq=False)
class Bundle:
    """What a replay needs. `record` is the run's summary, and `table` its result as exported."""

    record: dict[str, Any]
    expression: Expression
    basis: Basis
    settings: Settings
    table: pd.DataFrame


def pack(bundle: Bundle, methods: str) -> bytes:
    expression = bundle.expression
    manifest = {
        "format": FORMAT,
        "run": bundle.record,
        "settings": asdict(bundle.settings),
        "unit": expression.unit,
        "platform": expression.platform,
        "hashes": _hashes(bundle),
    }
    exact = {
        "basis": bundle.basis.to_document(),
        "result": table_to_document(bundle.table),
        "lengths": None if expression.lengths is None else expression.lengths.to_dict(),
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("methods.txt", methods + "\n")
        archive.writestr("manifest.json", json.dumps(manifest, indent=1, default=str, ensure_ascii=False))
        archive.writestr("estimates.tsv", bundle.table.to_csv(sep="\t"))
        archive.writestr("basis.tsv", bundle.basis.values.to_csv(sep="\t"))
        archive.writestr("exact.json", json.dumps(exact))
        archive.writestr("input.parquet", expression.values.rename_axis(None).to_parquet(), zipfile.ZIP_STORED)
    return packed.getvalue()


def unpack(path: Path) -> Bundle:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_UNPACKED:
                raise InputError(f"{path.name} unpacks to more than {LARGEST_UNPACKED // 10**9} GB, which no run does.")
            manifest, exact = (json.loads(archive.read(name)) for name in ("manifest.json", "exact.json"))
            if manifest["format"] > FORMAT:
                raise InputError(f"{path.name} was written by a newer release. Upgrade cellbasis.")
            values = pd.read_parquet(io.BytesIO(archive.read("input.parquet"))).rename_axis("gene")
            copies = {name: archive.read(name).decode() for name in ("estimates.tsv", "basis.tsv")}
        lengths = exact["lengths"] and pd.Series(exact["lengths"], dtype=float)
        bundle = Bundle(
            manifest["run"],
            Expression(values, manifest["unit"], platform=manifest["platform"], lengths=lengths),
            Basis.from_document(exact["basis"]),
            Settings(**manifest["settings"]),
            table_from_document(exact["result"]),
        )
        altered = [part for part, digest in _hashes(bundle).items() if manifest["hashes"][part] != digest]
    except InputError:
        raise
    except (OSError, zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path.name} is not a whole run bundle ({error}). Export it again.") from error
    for name, table in (("estimates.tsv", bundle.table), ("basis.tsv", bundle.basis.values)):
        if copies[name].splitlines() != table.to_csv(sep="\t").splitlines():
            altered.append(name)
    if altered:
        raise InputError(f"The {altered[0]} in {path.name} has been altered: it does not match the bundle's hashes.")
    return bundle


def _hashes(bundle: Bundle) -> dict[str, str]:
    return {
        "input": hash_matrix(bundle.expression.values),
        "basis": bundle.basis.content_hash,
        "result": hash_matrix(bundle.table.drop(columns="fit_flags")),
    }
