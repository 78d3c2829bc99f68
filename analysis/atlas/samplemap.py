"""Where the samples lie: principal components, t-SNE and hierarchical clustering."""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import leaves_list, linkage

from cellbasis.analysis.atlas.pool import Pool
from cellbasis.core.errors import InputError
from cellbasis.core.messages import Option
from cellbasis.core.records import Findings

LEAST_SAMPLES = 4
COMPONENTS = 50
"""t-SNE starts from this many, as is usual."""

SHOWN_COMPONENTS = 3
EXACT_SAMPLES = 1000
"""Beyond this many samples, components come from a randomised SVD."""


def sample_map(pool: Pool, *, perplexity: float | None = None, seed: int = 0) -> Findings:
    """Every sample's coordinates on centred log2(TPM + 1), and its place in the complete-linkage dendrogram."""
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE
    from sklearn.metrics import euclidean_distances

    pool = pool.complete()
    if (count := len(pool.samples)) < LEAST_SAMPLES:
        raise InputError(f"Too few samples: a map needs at least {LEAST_SAMPLES}, and there are {count}. Add datasets.")
    perplexity = min(30, (count - 1) / 3) if perplexity is None else perplexity
    if not 1 <= perplexity < count:
        raise InputError(Option("perplexity"), f" must be at least 1, and below the number of samples ({count}).")
    logs = pool.logs.to_numpy().T
    if not np.ptp(logs, axis=0).any():
        raise InputError("All the samples are identical, so there is nothing to map.")

    solver = "full" if count <= EXACT_SAMPLES else "randomized"
    pca = PCA(min(COMPONENTS, count - 1, logs.shape[1]), svd_solver=solver, random_state=seed)
    scores = pca.fit_transform(logs)
    embedded = TSNE(perplexity=perplexity, random_state=seed).fit_transform(scores)
    merges = linkage(euclidean_distances(logs)[np.triu_indices(count, 1)], "complete")

    samples = pool.samples[["dataset", "sample"]].assign(
        cell_type=pool.samples["group"].fillna(pool.samples["cell_type"])
    )
    names = [f"pc{number}" for number in range(1, scores.shape[1] + 1)]
    samples[names[:SHOWN_COMPONENTS]] = scores[:, :SHOWN_COMPONENTS]
    samples[["tsne1", "tsne2"]] = embedded.astype(float)
    samples["dendrogram_order"] = leaves_list(merges).argsort() + 1
    tables = {
        "samples": samples,
        "components": pd.DataFrame({"component": names, "variance_share": pca.explained_variance_ratio_}),
        "merges": pd.DataFrame(merges, columns=["left", "right", "height", "samples"]).astype(
            {"left": int, "right": int, "samples": int}
        ),
    }
    return Findings("atlas-map", tables, (*pool.notes, f"t-SNE used a perplexity of {perplexity:.3g}."))
