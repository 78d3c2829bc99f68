"""Bringing a table's unit to the basis's, and saying where that cannot be done."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError
from cellbasis.core.expression import COUNTED_UNITS, WHOLE_TRANSCRIPTOME, Expression
from cellbasis.core.genes import GeneTable
from cellbasis.core.messages import Option
from cellbasis.core.results import Settings
from cellbasis.deconv.protocols import PROTOCOLS
from cellbasis.deconv.solvers import load_method
from cellbasis.deconv.solvers.interface import Floats, Model, Regression


@dataclass(frozen=True)
class Conversion:
    """
    Attributes:
        target: Quantiles to map each sample to, if any.
        absolute: Whether the values end on the basis's own scale, and the result is to be read as it is.
        crosses_platform: Whether one of table and basis is from arrays and the other from sequencing.
        keeps_length: Whether counts are not divided by gene length, because the basis's were not.
        lengths: Bases per gene of the basis, where the method fits length bias and so takes the values as they are.
    """

    target: tuple[float, ...]
    absolute: bool
    crosses_platform: bool
    keeps_length: bool
    notes: tuple[str, ...]
    lengths: Floats | None = None

    def apply(self, expression: Expression, genes: pd.Index | None = None) -> pd.DataFrame:
        """The converted rows of `genes`, or of every gene."""
        if expression.unit is None or self.lengths is not None:
            expression = replace(expression, unit="tpm")  # leaves the values as they are
        elif self.keeps_length and expression.unit in COUNTED_UNITS:
            expression = replace(expression, unit="umi" if expression.unit == "counts" else "tpm")
        return expression.tpm(genes)


def choose_conversion(expression: Expression, basis: Basis, genes: pd.Index, settings: Settings) -> Conversion:
    """What the method and protocol of these completed settings need. `genes` are the basis's, in the fit's order."""
    method, protocol = load_method(str(settings.method)), PROTOCOLS[str(settings.protocol)]
    target = tuple(settings.target or basis.target) if protocol.absolute else ()
    fits_length = isinstance(method, Model) and method.any_platform and not target
    conversion = _left_to_the_model(expression, genes) if fits_length else None
    absolute = protocol.absolute and isinstance(method, Regression)
    return conversion or _to_the_basis_unit(expression, basis, absolute=absolute, target=target)


def _left_to_the_model(expression: Expression, genes: pd.Index) -> Conversion | None:
    """For a method that fits length bias. None if most of the basis's genes have no known length."""
    lengths = GeneTable.builtin().lengths_of(genes.tolist())
    if expression.lengths is not None:
        given = expression.lengths.reindex(genes).to_numpy(float)
        lengths = np.where(np.isnan(given), lengths, given)
    shared = np.isin(np.arange(len(genes)), genes.get_indexer(expression.values.index))
    if 2 * np.isfinite(lengths[shared]).sum() <= shared.sum():
        return None
    return Conversion((), absolute=False, crosses_platform=False, keeps_length=True, notes=(), lengths=lengths)


def _to_the_basis_unit(
    expression: Expression, basis: Basis, *, absolute: bool, target: tuple[float, ...]
) -> Conversion:
    """How to convert the table, given whether absolute fractions are wanted and any target quantiles for them."""
    unit, notes = expression.unit, []
    on_arrays = unit == "intensity"
    if not (on_arrays or basis.unit in (None, "intensity")):
        target = ()
    if unit is None:
        if basis.unit is not None or (absolute and not target):
            raise InputError(
                "The unit of these values cannot be told from the table, and the result depends on it. Give it with ",
                Option("unit"),
                ": tpm, cpm, fpkm, counts, umi or intensity.",
            )
        notes.append("Neither the table nor the basis states a unit, so they were taken to share one.")
    if basis.unit in COUNTED_UNITS and unit in ("tpm", "fpkm"):
        raise InputError(
            f"The basis is in {basis.unit}, which grow with gene length, and the table is in {unit}, which do not. "
            "Give the table as counts, or use a basis in TPM."
        )
    if absolute and not target and (on_arrays or basis.unit not in (None, "tpm", "cpm")):
        absolute = False
        cure = " Absolute fractions need target quantiles." if on_arrays else ""
        notes.append(f"The table cannot be put on the basis's own scale, so these are shares that sum to 1.{cure}")
    keeps_length = basis.unit in COUNTED_UNITS
    rescaled = unit in ("counts", "fpkm", "umi") or (unit == "cpm" and not keeps_length)
    if absolute and not target and rescaled and len(expression.values) < WHOLE_TRANSCRIPTOME:
        raise InputError(
            f"The table holds only {len(expression.values):,} genes, too few to turn {unit} into TPM, and absolute "
            "fractions would be too large. Give the table of all genes, or TPM that was computed from it."
        )
    if unit in COUNTED_UNITS and not keeps_length:
        notes.append(f"Converted {unit} to TPM by gene length.")
    crosses = unit is not None and basis.unit is not None and on_arrays != (basis.unit == "intensity")
    return Conversion(target, absolute, crosses, keeps_length, tuple(notes))
