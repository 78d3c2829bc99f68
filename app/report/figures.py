"""The figures of any findings, and saving them."""

import io
import threading
from importlib import import_module
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from cellbasis.core.errors import InputError
from cellbasis.core.options import FIGURE_FORMATS
from cellbasis.core.records import Findings

PLOT_MODULES = ("studies", "registry", "evaluation", "atlas")
SCREEN_DPI, PRINT_DPI = 150, 300
NO_DATES = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
"""So that the same figure is the same file."""
_PDF_FONTS = threading.Lock()


def figures(findings: Findings) -> dict[str, Figure]:
    """Matplotlib figures by name, the main one first."""
    for name in PLOT_MODULES:
        if draw := import_module(f"cellbasis.report.plots.{name}").FIGURES.get(findings.kind):
            return dict(draw(findings))
    return {}


def figure_bytes(figure: Figure, format: str, dpi: int = SCREEN_DPI) -> bytes:
    if format not in FIGURE_FORMATS:
        raise InputError(f"A figure cannot be saved as {format!r}. Choose {' or '.join(FIGURE_FORMATS)}.")
    image = io.BytesIO()
    if format == "pdf":
        # Journals ask for TrueType fonts. Matplotlib's setting for them is shared by all threads.
        with _PDF_FONTS, rc_context({"pdf.fonttype": 42}):
            figure.savefig(image, format=format, dpi=dpi, metadata=NO_DATES[format])
    else:
        figure.savefig(image, format=format, dpi=dpi, metadata=NO_DATES.get(format))
    return image.getvalue()


def figure_files(findings: Findings, path: Path) -> dict[Path, bytes]:
    """The main figure under `path`, and each other one with its name added."""
    format = path.suffix.lower()[1:]
    return {
        path.with_stem(f"{path.stem}-{name}") if place else path: figure_bytes(figure, format, PRINT_DPI)
        for place, (name, figure) in enumerate(figures(findings).items())
    }
