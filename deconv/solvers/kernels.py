"""Compiled linear algebra for small, tall problems.

BLAS spends longer on set-up than on matrices this small, and its rounding varies with its threads. These are plain
loops, which also compile far sooner than array expressions. They take a design from `packed`, three rows at a time,
which keeps the sums in registers.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar, cast

import numba
import numpy as np

from cellbasis.deconv.solvers.interface import Floats

Function = TypeVar("Function", bound=Callable[..., object])

ROW_BLOCK = 3
GENE_BLOCK = 8


OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Sums may be reordered, so that they vectorise. NaN keeps its meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
}


@cache
def _source_digest() -> str:
    sources = sorted(
        (each for each in files("cellbasis.deconv.solvers").iterdir() if each.name.endswith(".py")), key=str
    )
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]


def kernel(function: Function) -> Function:
    """Compile on first use, and cache on disk.

    numba notices a change only in the function's own file, and not in what it calls. It names cache files after the
    function, so the name carries a digest of every solver's source.
    """
    function.__qualname__ += f"_{_source_digest()}"
    try:
        return cast(Function, numba.njit(cache=True, **OPTIONS)(function))
    except RuntimeError:  # no folder can be written to, as in some containers
        return cast(Function, numba.njit(**OPTIONS)(function))


def inner_kernel(function: Function) -> Function:
    """For a function that only kernels call and that makes no array. It compiles sooner, and is cached with them.

    It is always inlined. Otherwise the process that compiles a kernel calls one build of it and later processes
    another, which round differently, and the first run on a machine would not replay exactly.
    """
    options: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True, "_nrt": False, "forceinline": True}
    return cast(Function, numba.njit(**options)(function))


def aligned_zeros(rows: int, length: int) -> Floats:
    """Rows of at least `length`, each of which starts on a cache line, so that no vector load straddles two."""
    length += -length % GENE_BLOCK
    memory = np.zeros(rows * length + GENE_BLOCK)
    start = -memory.ctypes.data // memory.itemsize % GENE_BLOCK
    return memory[start : start + rows * length].reshape(rows, length)


def packed(x: Floats) -> Floats:
    """The transpose of genes × columns, padded with zeros to whole blocks."""
    genes, columns = x.shape
    design = aligned_zeros(columns + -columns % ROW_BLOCK, genes)
    design[:columns, :genes] = x.T
    return design


@inner_kernel
def project(design: Floats, values: Floats, out: Floats) -> None:
    """out = Xᵀ values, over as many genes as both have."""
    for i in range(0, len(design), ROW_BLOCK):
        x0, x1, x2 = design[i], design[i + 1], design[i + 2]
        s0 = s1 = s2 = 0.0
        for g in range(min(len(x0), len(values))):
            s0 += x0[g] * values[g]
            s1 += x1[g] * values[g]
            s2 += x2[g] * values[g]
        out[i], out[i + 1], out[i + 2] = s0, s1, s2


@inner_kernel
def combine(design: Floats, weights: Floats, out: Floats) -> None:
    """out = X weights."""
    for g in range(len(out)):
        out[g] = 0.0
    for i in range(0, len(design), ROW_BLOCK):
        x0, x1, x2 = design[i], design[i + 1], design[i + 2]
        w0, w1, w2 = weights[i], weights[i + 1], weights[i + 2]
        for g in range(len(out)):
            out[g] += w0 * x0[g] + w1 * x1[g] + w2 * x2[g]


@inner_kernel
def gram(design: Floats, weights: Floats, out: Floats) -> None:
    """The lower triangle of out = Xᵀ diag(weights) X, over as many genes as there are weights."""
    for i in range(0, len(design), ROW_BLOCK):
        a0, a1, a2 = design[i], design[i + 1], design[i + 2]
        for j in range(0, i, ROW_BLOCK):
            b0, b1, b2 = design[j], design[j + 1], design[j + 2]
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for g in range(len(weights)):
                u0, u1, u2 = a0[g] * weights[g], a1[g] * weights[g], a2[g] * weights[g]
                v0, v1, v2 = b0[g], b1[g], b2[g]
                s00, s01, s02 = s00 + u0 * v0, s01 + u0 * v1, s02 + u0 * v2
                s10, s11, s12 = s10 + u1 * v0, s11 + u1 * v1, s12 + u1 * v2
                s20, s21, s22 = s20 + u2 * v0, s21 + u2 * v1, s22 + u2 * v2
            out[i, j], out[i, j + 1], out[i, j + 2] = s00, s01, s02
            out[i + 1, j], out[i + 1, j + 1], out[i + 1, j + 2] = s10, s11, s12
            out[i + 2, j], out[i + 2, j + 1], out[i + 2, j + 2] = s20, s21, s22
        s00 = s10 = s11 = s20 = s21 = s22 = 0.0
        for g in range(len(weights)):
            u0, u1, u2 = a0[g] * weights[g], a1[g] * weights[g], a2[g] * weights[g]
            s00, s10, s11 = s00 + u0 * a0[g], s10 + u1 * a0[g], s11 + u1 * a1[g]
            s20, s21, s22 = s20 + u2 * a0[g], s21 + u2 * a1[g], s22 + u2 * a2[g]
        out[i, i], out[i + 1, i], out[i + 1, i + 1] = s00, s10, s11
        out[i + 2, i], out[i + 2, i + 1], out[i + 2, i + 2] = s20, s21, s22


@inner_kernel
def factorise(matrix: Floats) -> None:
    """Replace the lower triangle by its Cholesky factor, with the reciprocal of each pivot on the diagonal.

    A pivot lost to rounding gets a reciprocal of 0, so that `substitute` takes no step in that direction.
    """
    for j in range(len(matrix)):
        above = matrix[j]
        pivot = above[j]
        for k in range(j):
            pivot -= above[k] * above[k]
        reciprocal = 1 / np.sqrt(pivot) if pivot > 1e-15 * above[j] else 0.0
        above[j] = reciprocal
        for i in range(j + 1, len(matrix)):
            row = matrix[i]
            total = row[j]
            for k in range(j):
                total -= row[k] * above[k]
            row[j] = total * reciprocal


@inner_kernel
def substitute(factor: Floats, vector: Floats) -> None:
    """Solve in place, given the result of `factorise`."""
    size = len(factor)
    for i in range(size):
        total = vector[i]
        for k in range(i):
            total -= factor[i, k] * vector[k]
        vector[i] = total * factor[i, i]
    for i in range(size - 1, -1, -1):
        solved = vector[i] * factor[i, i]
        vector[i] = solved
        for k in range(i):
            vector[k] -= factor[i, k] * solved


@inner_kernel
def select(values: Floats, rank: int, spare: Floats) -> tuple[float, float]:
    """The values that would stand at `rank - 1` and `rank` after sorting. Overwrites `values` and `spare`.

    This is quickselect without a branch in its inner loop, where mispredictions would cost most of the time.
    """
    count, below = len(values), -np.inf
    while True:
        first, middle, last = values[0], values[count // 2], values[count - 1]
        pivot = max(min(first, middle), min(max(first, middle), last))
        lower = higher = np.uint64(0)
        for g in range(count):
            value = values[g]
            values[lower] = spare[higher] = value
            lower += np.uint64(value < pivot)
            higher += np.uint64(value > pivot)
        lows, highs = np.int64(lower), np.int64(higher)
        if rank < lows:
            count = int(lows)
        elif rank >= count - highs:
            values, spare, below = spare, values, pivot
            rank, count = int(rank - (count - highs)), int(highs)
        elif rank > lows:
            return pivot, pivot
        else:
            for g in range(lows):
                below = max(below, values[g])
            return below, pivot
