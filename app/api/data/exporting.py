"""Writing a dataset or cohort as files."""

import io
import zipfile
from pathlib import Path

from cellbasis.core.errors import InputError
from cellbasis.output.files import save_bytes, save_files, table_file_bytes
from cellbasis.registry.data import exports


def save_export(tables: exports.Tables, path: Path) -> None:
    if path.suffix.lower() == ".zip":
        save_bytes(zipped(tables), path)
    else:
        _save_beside(tables, path)


def _save_beside(tables: exports.Tables, path: Path) -> None:
    others = [exports.beside(path, part) for part in (exports.SAMPLES, exports.MEASURED, exports.ABOUT)]
    in_the_way = [other.name for other in others if other.exists()]
    if in_the_way and not exports.is_ours(exports.beside(path, exports.ABOUT)):
        raise InputError(f"{in_the_way[0]} exists, and would be lost or taken for part of it. Choose another name.")
    values, parts = _contents(tables, path)
    save_files({path: values} | {exports.beside(path, part): content for part, content in parts.items()})


def zipped(tables: exports.Tables) -> bytes:
    values, parts = _contents(tables, Path(exports.VALUES))
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for part, content in {exports.VALUES: values, **parts}.items():
            archive.writestr(part, content)
    return packed.getvalue()


def _contents(tables: exports.Tables, path: Path) -> tuple[bytes, dict[str, bytes]]:
    values = table_file_bytes(tables.values, path)
    sheets = {part: table_file_bytes(sheet, Path(part)) for part, sheet in tables.sheets.items()}
    return values, sheets | {exports.ABOUT: tables.about_for(values)}
