"""Published matrices. Their licences keep them out of the package, so they are downloaded and checked by hash."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.hashing import hash_document
from cellbasis.core.messages import DownloadError, InputError, Message, NotFoundError, Option, Verb, listing
from cellbasis.core.options import Unit
from cellbasis.ingest.fetch.downloads import cache_folder, download, is_intact, sha256
from cellbasis.ingest.reading.basis import read_basis
from cellbasis.ingest.sheets.labels import match_columns

DEFAULT_ADDRESS = "https://raw.githubusercontent.com"
MAX_BYTES = 2**24


@dataclass(frozen=True)
class Published:
    """
    Attributes:
        files: The SHA-256 of the matrix, then of any target quantiles, by `repository/commit/path`.
        fingerprint: Of the matrix's labels and rounded values, which a copy in another format keeps.
    """

    files: dict[str, str]
    fingerprint: str
    unit: Unit
    protocol: str
    tissue: str
    licence: str
    citation: str

    @property
    def paths(self) -> list[Path]:
        return [cache_folder() / "published" / digest[:16] / Path(place).name for place, digest in self.files.items()]

    def credited(self, basis: Basis) -> Basis:
        return replace(
            basis, unit=basis.unit or self.unit, tissue=self.tissue, licence=self.licence, citation=self.citation
        )

    def read(self, tree: CellTypeTree) -> Basis:
        matrix, *targets = self.paths
        basis = read_basis(matrix, unit=self.unit, protocol=self.protocol, target=next(iter(targets), None))
        return replace(self.credited(basis), cell_types=match_columns(basis.values.columns, tree))


_IMMUNOSTATES = "cran/MetaIntegrator/137fec9bd904336227c097c0d222c4816cfc1e09/data/immunoStatesMatrix.RData"
_ABIS = "giannimonaco/ABIS/21af79a8395e94417c3645472b6286ce834edfe3/data"
_MONACO = "Monaco et al. 2019, Cell Reports 26:1627, doi:10.1016/j.celrep.2019.01.041"

MATRICES = {
    "immunostates": Published(
        {_IMMUNOSTATES: "2b37e2e8727d5eb35f9c7a81effa2ddfec79749d0bb430d44972c8856519b2ef"},
        fingerprint="fbe3cf508c487b0a",
        unit="intensity",
        protocol="standard",
        tissue="blood",
        licence="LGPL, as part of the MetaIntegrator package",
        citation="Vallania et al. 2018, Nature Communications 9:4735, doi:10.1038/s41467-018-07242-6",
    ),
    "abis-seq": Published(
        {f"{_ABIS}/sigmatrixRNAseq.txt": "a86eaadb747a9d69e9a22df2e0d01af785244211c68111b568e603d57816bb23"},
        fingerprint="b151adc1397d5151",
        unit="tpm",
        protocol="abis",
        tissue="PBMC",
        licence="GPL-2",
        citation=_MONACO,
    ),
    "abis-microarray": Published(
        {
            f"{_ABIS}/sigmatrixMicro.txt": "9327d5b37fcdddcb2ab59786c775fc17f79e33f74c07848127bfd19d192d23ab",
            f"{_ABIS}/target.txt": "af127b07a66b71ae9608e1cb3b0969e42fb8676c58e3176af2566b5031c6a43d",
        },
        fingerprint="0fc0d94f56b11dd3",
        unit="intensity",
        protocol="abis",
        tissue="PBMC",
        licence="GPL-2",
        citation=_MONACO,
    ),
}


def fetch_basis(name: str, tree: CellTypeTree) -> Basis:
    """A published matrix with its protocol and credits, from the cache or else the web."""
    published = MATRICES.get(name)
    if published is None:
        raise NotFoundError(f"There is no published matrix {name!r} to fetch. Choose from {listing(MATRICES)}.")
    base = (os.environ.get("CELLBASIS_PUBLISHED_URL") or DEFAULT_ADDRESS).rstrip("/")
    try:
        for (place, digest), path in zip(published.files.items(), published.paths, strict=True):
            download(f"{base}/{place}", path, partial(_require_hash, digest), limit=MAX_BYTES)
    except DownloadError as error:
        matrix, *targets = (path.name for path in published.paths)
        options = (Option("name", name), Option("protocol", published.protocol))
        by_hand = Verb("basis import", (matrix,), (*options, *(Option("target", target) for target in targets)))
        advice = Message(" Try again later, or download it yourself and store it with ", by_hand, ".")
        raise DownloadError(error.message, advice) from error
    return published.read(tree)


def _require_hash(digest: str, path: Path) -> None:
    if sha256(path) != digest:
        raise InputError(f"{path.name} does not have the SHA-256 checksum of the published file.")


def cached_basis(name: str, tree: CellTypeTree) -> Basis | None:
    """A published matrix that has been fetched before. This never uses the network."""
    published = MATRICES.get(name)
    return published.read(tree) if published and all(map(is_intact, published.paths)) else None


def recognise(basis: Basis) -> Basis:
    """Give a copy of a published matrix its tissue and credits, and its unit if none was declared."""
    wanted = fingerprint(basis)
    return next((known.credited(basis) for known in MATRICES.values() if known.fingerprint == wanted), basis)


def fingerprint(basis: Basis) -> str:
    """Each column's total is rounded to about 1%, so that a copy saved with fewer digits has the same fingerprint."""
    totals = np.rint(100 * np.log1p(basis.values.abs().sum()))
    return hash_document([sorted(basis.values.index), totals.to_dict()])[:16]
