"""The figures of any findings, and saving them."""

import io
from importlib import import_module
from pathlib import Path

from matplotlib.figure import Figure

from cellbasis.core.errors import InputError
from cellbasis.core.options import FIGURE_FORMATS
from cellbasis.core.records import Findings

PLOT_MODULES = ("registry", "evaluation", "atlas")


def figures(findings: Findings) -> dict[str, Figure]:
    """Matplotlib figures by name, the main one first."""
    for name in PLOT_MODULES:
        if draw := import_module(f"cellbasis.report.plots.{name}").FIGURES.get(findings.kind):
            return dict(draw(findings))
    return {}


def figure_bytes(figure: Figure, format: str) -> bytes:
    if format not in FIGURE_FORMATS:
        raise InputError(f"A figure cannot be saved as {format!r}. Choose {' or '.join(FIGURE_FORMATS)}.")
    image = io.BytesIO()
    figure.savefig(image, format=format, dpi=150, metadata={"Date": None} if format == "svg" else None)
    return image.getvalue()


def figure_files(findings: Findings, path: Path) -> dict[Path, bytes]:
    """The main figure under `path`, and each other one with its name added."""
    return {
        path.with_stem(f"{path.stem}-{name}") if place else path: figure_bytes(figure, path.suffix.lower()[1:])
        for place, (name, figure) in enumerate(figures(findings).items())
    }
