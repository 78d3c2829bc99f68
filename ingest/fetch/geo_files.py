"""Where GEO keeps its files, and getting them: from the user's own folder if they are there, else from the web."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cellbasis.core.messages import DownloadError, InputError, Message, Option, listing
from cellbasis.core.progress import Progress
from cellbasis.ingest.fetch.downloads import MAX_BYTES, cache_folder, download
from cellbasis.ingest.formats.geo import platform_lines, read_geo, read_platform, recognises
from cellbasis.ingest.text.files import open_file

FILES_ADDRESS = "https://ftp.ncbi.nlm.nih.gov/geo"
QUERY_ADDRESS = "https://www.ncbi.nlm.nih.gov/geo"
MATRIX_ENDING = "_series_matrix.txt.gz"
FAMILY_ENDING = "_family.soft.gz"
MAX_LISTING_BYTES = 2**22


def checked_accession(text: str, prefix: str) -> str:
    found = re.fullmatch(rf"{prefix}0*([1-9][0-9]{{0,8}})", text.strip().upper())
    if not found:
        kind = "series, such as GSE65133" if prefix == "GSE" else "platform, such as GPL570"
        raise InputError(f"{text[:40]!r} is not the accession of a GEO {kind}.")
    return prefix + found[1]


@dataclass(frozen=True)
class SeriesFiles:
    """The files of one series. `folder` is where the user may have put copies that they downloaded themselves."""

    series: str
    folder: Path
    progress: Progress

    def matrix(self, platform: str | None) -> Path:
        """The series matrix: the only one, or that of `platform`."""
        stems = [*([f"{self.series}-{platform}"] if platform else []), self.series]
        if not any(self._saved(stem + MATRIX_ENDING) for stem in stems):
            stems = self._listed(platform) or stems
        stems.sort(key=lambda stem: not self._saved(stem + MATRIX_ENDING))
        names = [stem + MATRIX_ENDING for stem in stems]
        return self._first(
            {name: f"{_files_address(self.series)}/matrix/{name}" for name in names},
            self._check_matrix,
            advice="Check that the accession is right and public. ",
        )

    def platform(self, accession: str) -> Path:
        """GEO's curated annotation, which only some platforms have, or else the submitter's table.

        That comes from the start of the platform's family file, because the query host may answer scripts with a
        CAPTCHA.
        """
        files = _files_address(accession)
        query = f"targ=self&acc={accession}&form=text&view=full"
        addresses = {
            f"{accession}.annot.gz": f"{files}/annot/{accession}.annot.gz",
            f"{accession}.soft": f"{files}/soft/{accession}{FAMILY_ENDING}",
            f"{accession}.txt": f"{_query_address()}/query/acc.cgi?{query}",
        }
        return self._saved(accession + FAMILY_ENDING) or self._first(addresses, _check_platform)

    def counts(self, check: Callable[[Path], object]) -> Path:
        """NCBI's own counts of an RNA-seq series."""
        name = f"{self.series}_raw_counts_GRCh38.p13_NCBI.tsv.gz"
        query = f"type=rnaseq_counts&acc={self.series}&format=file&file={name}"
        return self._first({name: f"{_query_address()}/download/?{query}"}, check)

    def supplement(self, name: str, check: Callable[[Path], object]) -> Path:
        return self._first({name: f"{_files_address(self.series)}/suppl/{name}"}, check)

    def _listed(self, platform: str | None) -> list[str]:
        """The wanted matrix's name up to its ending. Nothing if the folder cannot be listed: a guess may still do."""
        try:
            page = self._download("listing.html", f"{_files_address(self.series)}/matrix/", self._stems)
        except DownloadError:
            return []
        stems = self._stems(page)
        platforms = [stem.partition("-")[2] for stem in stems]
        if len(stems) > 1 and platform not in platforms:
            raise InputError(
                f"{self.series} has samples on the platforms {listing(platforms, 20)}. Choose one with ",
                Option("platform"),
                ".",
            )
        return stems if len(stems) == 1 else [f"{self.series}-{platform}"]

    def _stems(self, page: Path) -> list[str]:
        pattern = rf"({self.series}(?:-GPL[0-9]+)?){re.escape(MATRIX_ENDING)}"
        stems = sorted(set(re.findall(pattern, page.read_text("latin-1"))))
        if not stems:
            raise InputError("It lists no series matrix.")
        return stems

    def _check_matrix(self, path: Path) -> None:
        geo = read_geo(path)
        if geo.values_of("series_geo_accession") != [self.series] or geo.samples.empty:
            raise InputError(f"{path.name} does not hold the samples of {self.series}.")

    def _first(self, addresses: dict[str, str], check: Callable[[Path], object], advice: str = "") -> Path:
        """The first of these files, by name, that can be had and passes the check."""
        saved = next(filter(None, map(self._saved, addresses)), None)
        if saved:
            check(saved)
            return saved
        failures = []
        for name, address in addresses.items():
            try:
                return self._download(name, address, check)
            except DownloadError as error:
                failures.append(Message(error.message, " "))
        raise DownloadError(
            *failures,
            f"{advice}Try again later, or download it in a browser, save it in {self.folder} as "
            f"{' or '.join(addresses)}, and run this again.",
        )

    def _saved(self, name: str) -> Path | None:
        """The user's copy. Browsers sometimes unpack what they download."""
        return next(filter(os.path.isfile, (self.folder / name, self.folder / name.removesuffix(".gz"))), None)

    def _download(self, name: str, address: str, check: Callable[[Path], object]) -> Path:
        path = cache_folder() / "geo" / hashlib.sha256(address.encode()).hexdigest()[:16] / name
        limit = MAX_LISTING_BYTES if address.endswith("/") else MAX_BYTES
        part = platform_lines if address.endswith(FAMILY_ENDING) else None
        return download(address, path, check, limit=limit, progress=self.progress, part=part)


def _check_platform(path: Path) -> None:
    file = open_file(path)
    if not recognises(file) or not read_platform(file).platform_columns():
        raise InputError(f"{path.name} holds no table of a platform's probes.")


def _files_address(accession: str) -> str:
    """GEO groups accessions by all but their last three digits: GPL570 is in GPLnnn, GSE65133 in GSE65nnn."""
    base = (os.environ.get("CELLBASIS_GEO_URL") or FILES_ADDRESS).rstrip("/")
    kind = "series" if accession.startswith("GSE") else "platforms"
    return f"{base}/{kind}/{accession[:3]}{accession[3:-3]}nnn/{accession}"


def _query_address() -> str:
    """Whoever points the files at a mirror does not expect queries to go elsewhere."""
    chosen = os.environ.get("CELLBASIS_GEO_QUERY_URL") or os.environ.get("CELLBASIS_GEO_URL")
    return (chosen or QUERY_ADDRESS).rstrip("/")
