"""Peak memory and time of reading 200,000 simulated cells, each with 1,500 of 20,000 genes, in each format.

python benchmarks/many_cells.py FOLDER [FORMAT ...]

Each file takes up to 8 GB in FOLDER while it is read. The Seurat object needs Rscript with SeuratObject.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata.io import write_elem
from scipy.sparse import csr_array

from cellbasis.core.biology import HUMAN

CELLS, GENES, DETECTED, DISTINCT = 200_000, 20_000, 1500, 1000
SEURAT = """library(SeuratObject); cells <- read.csv("labels.csv", row.names = 1); n <- nrow(cells)
counts <- new("dgCMatrix", i = rep(readBin("indices", "integer", 1e7), length.out = 1500 * n), x = rep(1, 1500 * n),
  p = 1500L * 0:n, Dim = c(20000L, n), Dimnames = list(readLines("genes.tsv"), rownames(cells)))
saveRDS(CreateSeuratObject(CreateAssayObject(counts), meta.data = cells), "cells.rds", compress = FALSE)"""


def write(kind: str, first: csr_array, genes: pd.DataFrame, labels: pd.DataFrame) -> str:
    """All cells repeat the `first` ones, so that writing takes little memory."""
    if kind in ("h5ad", "h5"):
        with h5py.File(f"cells.{kind}", "w") as content:
            matrix = content.create_group("X" if kind == "h5ad" else "genome")
            matrix.attrs["encoding-type"], matrix["indptr"] = "csr_matrix", DETECTED * np.arange(CELLS + 1)
            for part in ("data", "indices"):
                stored = matrix.create_dataset(part, (CELLS * DETECTED,), "i4")
                for start in range(0, len(stored), first.nnz):
                    stored[start : start + first.nnz] = getattr(first, part)
            if kind == "h5ad":
                write_elem(content, "obs", labels)
                write_elem(content, "var", genes)
            else:
                matrix["barcodes"], matrix["genes"], matrix["gene_names"] = [*labels.index], *[[*genes.index]] * 2
        return f"cells.{kind}"
    if kind == "text":
        with Path("cells.csv").open("w") as text:
            text.write(",".join(["gene", *labels.index]) + "\n")
            for gene, counts in zip(genes.index, first.T.toarray(), strict=True):
                text.write(gene + ("," + ",".join(map(str, counts))) * (CELLS // DISTINCT) + "\n")
        return "cells.csv"
    Path("genes.tsv").write_text("\n".join(genes.index) + "\n")
    if kind == "Seurat":
        first.indices.astype("i4").tofile("indices")
        subprocess.run(["Rscript", "-e", SEURAT], check=True, capture_output=True)
        return "cells.rds"
    Path("barcodes.tsv").write_text("\n".join(labels.index))
    rows = [[f"{gene + 1} @ 1\n" for gene in cell] for cell in first.indices.reshape(DISTINCT, -1)]
    with Path("matrix.mtx").open("w") as text:
        text.write(f"%%MatrixMarket matrix coordinate integer general\n{GENES} {CELLS} {CELLS * DETECTED}\n")
        text.writelines("".join(rows[cell % DISTINCT]).replace("@", str(cell + 1)) for cell in range(CELLS))
    return "matrix.mtx"


def main(folder: str, *kinds: str) -> None:
    generator = np.random.default_rng(0)
    found = np.sort([generator.choice(GENES, DETECTED, replace=False) for _ in range(DISTINCT)]).ravel()
    first = csr_array((np.ones(len(found), int), found, DETECTED * np.arange(DISTINCT + 1)), (DISTINCT, GENES))
    genes = pd.DataFrame(index=HUMAN.genes.lengths.index[:GENES].astype(object))
    columns = {"donor": generator.integers(20, size=CELLS), "cell_type": generator.integers(15, size=CELLS)}
    labels = pd.DataFrame(columns, pd.Index([f"cell{number}" for number in range(CELLS)], object))
    for kind in kinds or ("h5ad", "h5", "mtx", "Seurat", "text"):
        with tempfile.TemporaryDirectory(dir=folder) as place:
            os.chdir(place)
            labels.to_csv("labels.csv")
            command = [str(Path(sys.executable).with_name("cellbasis")), "inspect", write(kind, first, genes, labels)]
            start = time.perf_counter()
            options = ["--samples", "labels.csv", "--sum-by", "donor", "--sum-by", "cell_type"]
            _, status, usage = os.wait4(subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL).pid, 0)
            assert not status
            print(f"{kind}: {usage.ru_maxrss / 2**20:.2f} GB, {time.perf_counter() - start:.0f} s", flush=True)
            os.chdir(folder)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()), *sys.argv[2:])
