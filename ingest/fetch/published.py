"""Published matrices. Their licences keep them out of the package, so they are downloaded and checked by hash."""

import os
from dataclasses import dataclass, replace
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
class Pinned:
    """A file at a commit: `repository/commit/path`, and its SHA-256."""

    location: str
    sha256: str

    @property
    def path(self) -> Path:
        return cache_folder() / "published" / self.sha256[:16] / self.location.rpartition("/")[2]

    def fetch(self) -> None:
        base = os.environ.get("CELLBASIS_PUBLISHED_URL") or DEFAULT_ADDRESS
        download(f"{base.rstrip('/')}/{self.location}", self.path, self._check, limit=MAX_BYTES)

    def _check(self, path: Path) -> None:
        if sha256(path) != self.sha256:
            raise InputError(f"{path.name} does not have the SHA-256 checksum of the published file.")


@dataclass(frozen=True)
class Published:
    """
    Attributes:
        fingerprint: Of the matrix's labels and rounded values, which a copy in another format keeps.
    """

    matrix: Pinned
    fingerprint: str
    unit: Unit
    protocol: str
    tissue: str
    licence: str
    citation: str
    target: Pinned | None = None

    @property
    def files(self) -> list[Pinned]:
        return [self.matrix, *filter(None, [self.target])]

    def credited(self, basis: Basis) -> Basis:
        return replace(
            basis, unit=basis.unit or self.unit, tissue=self.tissue, licence=self.licence, citation=self.citation
        )

    def read(self, tree: CellTypeTree) -> Basis:
        target = self.target.path if self.target else None
        basis = read_basis(self.matrix.path, unit=self.unit, protocol=self.protocol, target=target)
        return replace(self.credited(basis), cell_types=match_columns(basis.values.columns, tree))


_METAINTEGRATOR = "cran/MetaIntegrator/137fec9bd904336227c097c0d222c4816cfc1e09/data"
_ABIS = "giannimonaco/ABIS/21af79a8395e94417c3645472b6286ce834edfe3/data"
_MONACO = "Monaco et al. 2019, Cell Reports 26:1627, doi:10.1016/j.celrep.2019.01.041"

MATRICES = {
    "immunostates": Published(
        Pinned(
            f"{_METAINTEGRATOR}/immunoStatesMatrix.RData",
            "2b37e2e8727d5eb35f9c7a81effa2ddfec79749d0bb430d44972c8856519b2ef",
        ),
        fingerprint="fbe3cf508c487b0a",
        unit="intensity",
        protocol="standard",
        tissue="blood",
        licence="LGPL, as part of the MetaIntegrator package",
        citation="Vallania et al. 2018, Nature Communications 9:4735, doi:10.1038/s41467-018-07242-6",
    ),
    "abis-seq": Published(
        Pinned(f"{_ABIS}/sigmatrixRNAseq.txt", "a86eaadb747a9d69e9a22df2e0d01af785244211c68111b568e603d57816bb23"),
        fingerprint="b151adc1397d5151",
        unit="tpm",
        protocol="abis",
        tissue="PBMC",
        licence="GPL-2",
        citation=_MONACO,
    ),
    "abis-microarray": Published(
        Pinned(f"{_ABIS}/sigmatrixMicro.txt", "9327d5b37fcdddcb2ab59786c775fc17f79e33f74c07848127bfd19d192d23ab"),
        fingerprint="0fc0d94f56b11dd3",
        unit="intensity",
        protocol="abis",
        tissue="PBMC",
        licence="GPL-2",
        citation=_MONACO,
        target=Pinned(f"{_ABIS}/target.txt", "af127b07a66b71ae9608e1cb3b0969e42fb8676c58e3176af2566b5031c6a43d"),
    ),
}


def fetch_basis(name: str, tree: CellTypeTree) -> Basis:
    """A published matrix with its protocol and credits, from the cache or else the web."""
    published = MATRICES.get(name)
    if published is None:
        raise NotFoundError(f"There is no published matrix {name!r} to fetch. Choose from {listing(MATRICES)}.")
    try:
        for file in published.files:
            file.fetch()
    except DownloadError as error:
        options = [Option("name", name), Option("protocol", published.protocol)]
        if published.target:
            options.append(Option("target", published.target.path.name))
        by_hand = Verb("basis import", (published.matrix.path.name,), tuple(options))
        advice = Message(" Try again later, or download it yourself and store it with ", by_hand, ".")
        raise DownloadError(error.message, advice) from error
    return published.read(tree)


def cached_basis(name: str, tree: CellTypeTree) -> Basis | None:
    """A published matrix that has been fetched before. This never uses the network."""
    published = MATRICES.get(name)
    return published.read(tree) if published and all(is_intact(file.path) for file in published.files) else None


def recognise(basis: Basis) -> Basis:
    """Give a copy of a published matrix its tissue and credits, and its unit if none was declared."""
    wanted = fingerprint(basis)
    return next((known.credited(basis) for known in MATRICES.values() if known.fingerprint == wanted), basis)


def fingerprint(basis: Basis) -> str:
    """Each column's total is rounded to about 1%, so that a copy saved with fewer digits has the same fingerprint."""
    totals = np.rint(100 * np.log1p(basis.values.abs().sum()))
    return hash_document([sorted(basis.values.index), totals.to_dict()])[:16]
