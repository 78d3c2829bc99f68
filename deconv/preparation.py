"""From a table to the values that a solver fits, in the basis's unit. A large table is never copied whole."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.biology import species_of
from cellbasis.core.expression import COUNTED_UNITS, WHOLE_TRANSCRIPTOME, Expression
from cellbasis.core.messages import InputError, Note, Option
from cellbasis.core.progress import Progress
from cellbasis.core.quantiles import map_to_target, mean_quantiles
from cellbasis.core.results import Settings
from cellbasis.deconv.parallel import chunks
from cellbasis.deconv.settings import PROTOCOLS, Protocol, completed
from cellbasis.deconv.solvers import load_method
from cellbasis.deconv.solvers.interface import Floats, Mask, Model, Regression

BLOCK_CELLS = 4_000_000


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
    notes: tuple[Note, ...]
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


def needs_unit(expression: Expression, basis: Basis) -> bool:
    """Whether the basis's own method would refuse this table if its unit were not known."""
    try:
        choose_conversion(replace(expression, unit=None), basis, basis.values.index, completed(Settings(), basis))
    except InputError:
        return True
    return False


def _left_to_the_model(expression: Expression, genes: pd.Index) -> Conversion | None:
    """For a method that fits length bias. None if most of the basis's genes have no known length."""
    lengths = species_of(genes).genes.lengths_of(genes.tolist())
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
        notes.append(
            Note("unit_assumed", "Neither the table nor the basis states a unit, so they were taken to share one.")
        )
    if basis.unit in COUNTED_UNITS and unit in ("tpm", "fpkm"):
        raise InputError(
            f"The basis is in {basis.unit}, which grow with gene length, and the table is in {unit}, which do not. "
            "Give the table as counts, or use a basis in TPM."
        )
    if absolute and not target and (on_arrays or basis.unit not in (None, "tpm", "cpm")):
        absolute = False
        text = "The table cannot be put on the basis's own scale, so these are shares that sum to 1."
        notes.append(Note("not_absolute", text + " Absolute fractions need target quantiles." * on_arrays))
    keeps_length = basis.unit in COUNTED_UNITS
    rescaled = unit in ("counts", "fpkm", "umi") or (unit == "cpm" and not keeps_length)
    if absolute and not target and rescaled and len(expression.values) < WHOLE_TRANSCRIPTOME:
        raise InputError(
            f"The table holds only {len(expression.values):,} genes, too few to turn {unit} into TPM, and absolute "
            "fractions would be too large. Give the table of all genes, or TPM that was computed from it."
        )
    if unit in COUNTED_UNITS and not keeps_length:
        notes.append(Note("converted", "Converted {unit} to TPM by gene length.", unit=unit))
    crosses = unit is not None and basis.unit is not None and on_arrays != (basis.unit == "intensity")
    return Conversion(target, absolute, crosses, keeps_length, tuple(notes))


def gene_values(expression: Expression, genes: pd.Index, protocol: Protocol, conversion: Conversion) -> Floats:
    """Samples × `genes`, in the basis's unit, with probes combined and NaN for what the table lacks."""
    table = _converted(expression, genes, protocol, conversion).reindex(genes)
    return np.ascontiguousarray(table.to_numpy().T, dtype=float)


def per_transcript(expression: Expression, genes: pd.Index) -> Floats:
    """Samples × `genes`, divided by relative length if the unit is known to grow with it."""
    rows = expression.values.loc[expression.values.index.isin(genes)]
    values = np.ascontiguousarray(Expression(rows, None).by_gene().values.reindex(genes).to_numpy().T, dtype=float)
    if expression.unit in COUNTED_UNITS and expression.lengths is not None:
        values = values / expression.lengths.reindex(genes).to_numpy(float) * expression.lengths.median()
    return values


def is_flat(expression: Expression, rows: Mask) -> Mask:
    """Whether each sample has one value in all of `rows`. Division by gene length would hide that."""
    return ~varies(expression.values.loc[rows].to_numpy().T)


def varies(samples: Floats) -> Mask:
    """Whether each row holds at least two values that differ by more than rounding."""
    high, low = np.fmax.reduce(samples, axis=1), np.fmin.reduce(samples, axis=1)
    differs: Mask = high - low > 1e-12 * np.abs(high)
    return differs


def cohort_normalised(
    expression: Expression,
    samples: np.ndarray,
    genes: pd.Index,
    protocol: Protocol,
    conversion: Conversion,
    progress: Progress,
) -> Floats:
    """`samples` (positions) × `genes`, after quantile normalising those samples over all their genes."""
    parts = chunks(len(samples), max(1, BLOCK_CELLS // len(expression.values)))

    def converted(part: slice) -> pd.DataFrame:
        block = Expression(expression.values.iloc[:, samples[part]], expression.unit, lengths=expression.lengths)
        return _converted(block, None, protocol, conversion)

    def blocks(done: int) -> Iterator[np.ndarray]:
        for step, part in enumerate(parts, done + 1):
            yield converted(part).to_numpy()
            progress("Normalising quantiles", step, 2 * len(parts))

    every_gene = converted(slice(1)).index
    target = mean_quantiles(blocks(0), len(every_gene))
    rows = every_gene.get_indexer(genes)
    return np.concatenate([map_to_target(block, target, rows).T for block in blocks(len(parts))])


def standardised(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The basis as one block, and each sample alone, with mean 0 and standard deviation (n − 1) of 1."""
    y = np.ascontiguousarray(y)
    return (x - x.mean()) / x.std(ddof=1), (y - y.mean(axis=1, keepdims=True)) / y.std(axis=1, ddof=1, keepdims=True)


def _converted(
    expression: Expression, genes: pd.Index | None, protocol: Protocol, conversion: Conversion
) -> pd.DataFrame:
    return Expression(conversion.apply(expression, genes), None).by_gene(protocol.probes).values
