"""Where the samples lie: principal components, t-SNE and hierarchical clustering."""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.linalg import eigh
from threadpoolctl import threadpool_limits

from cellbasis.analysis.atlas.pool import Pool
from cellbasis.core.messages import InputError, Note, Option
from cellbasis.core.progress import Progress, silent
from cellbasis.core.records import Findings

LEAST_SAMPLES = 4
COMPONENTS = 50
"""t-SNE starts from this many, as is usual."""

SHOWN_COMPONENTS = 3
MERGES = {"left": int, "right": int, "height": float, "samples": int}


def sample_map(pool: Pool, *, perplexity: float | None = None, seed: int = 0, progress: Progress = silent) -> Findings:
    """Every sample's coordinates on centred log2(TPM + 1), and its place in the complete-linkage dendrogram."""
    from sklearn.manifold import TSNE

    pool = pool.complete()
    if (count := len(pool.samples)) < LEAST_SAMPLES:
        raise InputError(f"Too few samples: a map needs at least {LEAST_SAMPLES}, and there are {count}. Add datasets.")
    perplexity = min(30, (count - 1) / 3) if perplexity is None else perplexity
    if not 1 <= perplexity < count:
        raise InputError(Option("perplexity"), f" must be at least 1, and below the number of samples ({count}).")
    logs = pool.logs.to_numpy().T
    if not np.ptp(logs, axis=0).any():
        raise InputError("All the samples are identical, so there is nothing to map.")

    progress("Principal components", 0, 1)
    # The samples' products give the components and the distances at once.
    logs = logs - logs.mean(axis=0, dtype=float)
    products, kept = logs @ logs.T, min(COMPONENTS, count - 1, logs.shape[1])
    variances, axes = (part[..., ::-1] for part in eigh(products, subset_by_index=(count - kept, count - 1)))
    scores = axes * np.sign(axes[np.abs(axes).argmax(axis=0), range(kept)]) * np.sqrt(variances.clip(0))
    squares = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    merges = linkage(np.sqrt(squares[np.triu_indices(count, 1)].clip(0)), "complete")
    progress("t-SNE", 0, 1)
    with threadpool_limits(1, "openmp"):  # its steps are short, and threads spend more in waiting than they save
        embedded = TSNE(perplexity=perplexity, random_state=seed).fit_transform(scores)

    samples = pool.samples[["dataset", "sample"]]
    samples["cell_type"] = pool.samples["group"].fillna(pool.samples["cell_type"])
    names = [f"pc{number}" for number in range(1, scores.shape[1] + 1)]
    samples[names[:SHOWN_COMPONENTS]] = scores[:, :SHOWN_COMPONENTS]
    samples[["tsne1", "tsne2"]] = embedded.astype(float)
    samples["dendrogram_order"] = leaves_list(merges).argsort() + 1
    tables = {
        "samples": samples,
        "components": pd.DataFrame({"component": names, "variance_share": variances.clip(0) / products.trace()}),
        "merges": pd.DataFrame(merges, columns=list(MERGES)).astype(MERGES),
    }
    note = Note("perplexity", "t-SNE used a perplexity of {perplexity:.3g}.", perplexity=perplexity)
    return Findings("atlas-map", tables, (*pool.notes, note))
