"""Run pyBayesPrism as its manual does, in its own environment: python bayesprism_peer.py CELLS LABELS BULK OUT

CELLS and BULK are genes × samples, and LABELS gives each cell its `cell_type`. It wants counts, so TPM is rounded.
"""

import sys

import pandas as pd
from pybayesprism import extract, prism, process_input

if __name__ == "__main__":
    cells, labels, bulk = (pd.read_csv(path, sep="\t", index_col=0) for path in sys.argv[1:4])
    unwanted = ["Rb", "Mrp", "other_Rb", "chrM", "MALAT1", "chrX", "chrY"]
    reference = process_input.cleanup_genes(cells[labels.index].T, "count.matrix", "hs", unwanted, 5)
    reference = process_input.select_gene_type(reference, ["protein_coding"])
    types = labels["cell_type"].tolist()
    model = prism.Prism.new(
        reference=reference,
        mixture=bulk.T.round().astype(int),
        input_type="count.matrix",
        cell_type_labels=types,
        cell_state_labels=types,
        key=None,
    )
    shares = extract.get_fraction(model.run(n_cores=1, update_gibbs=True), "final", "type")
    pd.DataFrame(shares).to_csv(sys.argv[4], sep="\t")
