"""Computing a run again from its bundle."""

from os import PathLike
from pathlib import Path

from cellbasis.core.progress import Progress, silent
from cellbasis.registry.runs.bundle import unpack
from cellbasis.registry.runs.replay import Replay, recompute


def replay(bundle: str | PathLike[str], *, progress: Progress = silent) -> Replay:
    """Compute the run in a bundle again, and report any difference. It needs no store.

    Args:
        bundle: A zip file from `store.runs.export`.
        progress: Hears of long work.

    Returns:
        Whether the run is reproduced, and if not, by how much it differs and which fix explains that.

    Example:
        >>> cellbasis.replay("run.zip").reproduced
    """
    return recompute(unpack(Path(bundle)), progress)
