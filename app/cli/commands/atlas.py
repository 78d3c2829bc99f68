"""`cellbasis atlas`: explore the sorted datasets before building from them."""

from pathlib import Path
from typing import Annotated, Any

import typer

import cellbasis
from cellbasis.analysis.atlas.options import (
    MAX_Q,
    AtlasSets,
    HousekeepingKeywords,
    MarkerKeywords,
    ModuleKeywords,
    NetworkKeywords,
)
from cellbasis.cli import options
from cellbasis.cli.context import optional_store, the_store
from cellbasis.cli.options import Datasets, Json, Output, Plot
from cellbasis.cli.output import check_outputs, file_ending_in, say, show_findings, table_file
from cellbasis.core.options import Level

app = options.group("Explore sorted cells: markers, modules, maps, trees.")

Groups = Annotated[Level | None, typer.Option("--level", help="Group cell types at this level. Default: as labelled.")]
CellTypes = Annotated[
    list[str] | None, typer.Option("--cell-type", help="Only this type, with its subsets merged; repeatable.")
]
MaxQ = Annotated[float, typer.Option(help=MAX_Q)]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")]
Gmt = Annotated[Path | None, typer.Option(help="Gene sets, as a GMT file.")]

NEWICK_SUFFIXES = (".nwk", ".newick", ".tre", ".tree")


def _tree_or_table_file(path: Path | None) -> Path | None:
    return path if path and path.suffix.lower() in NEWICK_SUFFIXES else table_file(path)


@app.command()
@options.shared(MarkerKeywords)
def markers(
    datasets: Datasets = None,
    level: Groups = None,
    cell_types: CellTypes = None,
    output: Output = None,
    plot: Plot = None,
    as_json: Json = False,
    **chosen: Any,
) -> None:
    """Find each cell type's markers by limma-voom."""
    check_outputs(output, plot)
    found = cellbasis.atlas.markers(the_store(), datasets or (), level=level, cell_types=cell_types or (), **chosen)
    show_findings(found, as_json, output, plot)


@app.command()
@options.shared(ModuleKeywords)
def modules(
    datasets: Datasets = None,
    level: Groups = None,
    cell_types: CellTypes = None,
    output: Output = None,
    plot: Plot = None,
    as_json: Json = False,
    **chosen: Any,
) -> None:
    """Cluster the strongest markers into modules."""
    check_outputs(output, plot)
    found = cellbasis.atlas.modules(the_store(), datasets or (), level=level, cell_types=cell_types or (), **chosen)
    show_findings(found, as_json, output, plot)


@app.command()
@options.shared(NetworkKeywords)
def coexpression(
    datasets: Datasets = None,
    level: Groups = None,
    cell_types: CellTypes = None,
    output: Output = None,
    plot: Plot = None,
    as_json: Json = False,
    **chosen: Any,
) -> None:
    """Find modules of co-expressed genes."""
    check_outputs(output, plot)
    found = cellbasis.atlas.coexpression(
        the_store(), datasets or (), level=level, cell_types=cell_types or (), **chosen
    )
    show_findings(found, as_json, output, plot)


@app.command()
@options.shared(HousekeepingKeywords)
def housekeeping(
    datasets: Datasets = None,
    cell_types: CellTypes = None,
    output: Output = None,
    plot: Plot = None,
    as_json: Json = False,
    **chosen: Any,
) -> None:
    """List genes that are high and steady in every type."""
    check_outputs(output, plot)
    found = cellbasis.atlas.housekeeping(the_store(), datasets or (), cell_types=cell_types or (), **chosen)
    show_findings(found, as_json, output, plot)


@app.command()
def composition(
    datasets: Datasets = None,
    level: Groups = None,
    cell_types: CellTypes = None,
    share: Annotated[float, typer.Option(help="The fraction of mRNA to account for.")] = 0.8,
    output: Output = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Count the genes that make 80% of each cell type's mRNA."""
    check_outputs(output, plot)
    found = cellbasis.atlas.composition(
        the_store(), datasets or (), level=level, cell_types=cell_types or (), share=share
    )
    show_findings(found, as_json, output, plot)


@app.command("map")
def sample_map(
    datasets: Datasets = None,
    level: Groups = None,
    cell_types: CellTypes = None,
    perplexity: Annotated[float | None, typer.Option(help="For t-SNE. Default: 30, or less for few samples.")] = None,
    seed: Seed = 0,
    output: Output = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Map the samples by PCA, t-SNE and clustering."""
    check_outputs(output, plot)
    chosen: dict[str, Any] = {"perplexity": perplexity, "seed": seed}
    found = cellbasis.atlas.map(the_store(), datasets or (), level=level, cell_types=cell_types or (), **chosen)
    show_findings(found, as_json, output, plot)


@app.command()
def tree(
    datasets: Datasets = None,
    level: Groups = None,
    cell_types: CellTypes = None,
    root: Annotated[str | None, typer.Option(help="A cell type. Default: a progenitor, else the midpoint.")] = None,
    bootstraps: Annotated[int, typer.Option(help="How many trees of resampled genes give the support.")] = 100,
    seed: Seed = 0,
    newick: Annotated[
        Path | None,
        typer.Option(
            callback=file_ending_in(*NEWICK_SUFFIXES, ".txt", ""),
            help="Write the tree in Newick format, as -o FILE.nwk does.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", callback=_tree_or_table_file, help="Write to this table, or this .nwk file."),
    ] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Join the cell types into a tree, with bootstrap support."""
    from cellbasis.output.files import save_bytes

    check_outputs(output, plot, newick)
    if output and output.suffix.lower() in NEWICK_SUFFIXES and not newick:
        newick, output = output, None
    chosen: dict[str, Any] = {"root": root, "bootstraps": bootstraps, "seed": seed}
    found = cellbasis.atlas.tree(the_store(), datasets or (), level=level, cell_types=cell_types or (), **chosen)
    show_findings(found, as_json, output, plot)
    if newick:
        save_bytes(cellbasis.atlas.newick(found.table).encode(), newick)


@app.command()
def compare(
    datasets: Annotated[list[str] | None, typer.Option("--dataset", help="A stored dataset; give two.")] = None,
    level: Groups = None,
    genes: Annotated[int, typer.Option(help="How many of the most variable genes to correlate.")] = 1000,
    output: Output = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Compare two datasets' cell types."""
    check_outputs(output, plot)
    show_findings(cellbasis.atlas.compare(the_store(), datasets or (), level=level, genes=genes), as_json, output, plot)


@app.command()
@options.read_options
def enrich(
    datasets: Datasets = None,
    gmt: Gmt = None,
    genes: Annotated[Path | None, typer.Option(help="Genes to test: a list, or a table with a gene column.")] = None,
    cohort: Annotated[str | None, typer.Option(help="Test the changed genes of this stored cohort or file.")] = None,
    samples: options.Samples = None,
    group: Annotated[str | None, typer.Option(help="The sheet's column that divides the cohort.")] = None,
    baseline: Annotated[str | None, typer.Option(help="The group to compare with. Default: the first.")] = None,
    paired_by: Annotated[str | None, typer.Option(help="Compare within each value of this column.")] = None,
    sets: Annotated[AtlasSets, typer.Option(help="Which of the atlas's gene sets to use.")] = "modules",
    background: Annotated[Path | None, typer.Option(help="The genes that could have been listed.")] = None,
    level: Groups = None,
    cell_types: CellTypes = None,
    min_set_size: Annotated[int, typer.Option(help="Smaller sets are not tested.")] = 5,
    max_q: MaxQ = 0.05,
    output: Output = None,
    plot: Plot = None,
    as_json: Json = False,
    **read: Any,
) -> None:
    """Test gene lists or modules for enrichment.

    Test modules or lists against a GMT file, or a cohort's changed genes against the modules.
    """
    check_outputs(output, plot, inputs=(gmt, genes, cohort, samples, background, *read.values()))
    found = cellbasis.atlas.enrich(
        optional_store(),
        datasets or (),
        gmt=gmt,
        genes=genes,
        cohort=cohort,
        samples=samples,
        group=group,
        baseline=baseline,
        paired_by=paired_by,
        sets=sets,
        background=background,
        level=level,
        cell_types=cell_types or (),
        min_set_size=min_set_size,
        max_q=max_q,
        **read,
    )
    show_findings(found, as_json, output, plot)


@app.command()
def report(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", callback=file_ending_in(".html", ".htm", ""), help="The HTML file to write."),
    ],
    datasets: Datasets = None,
    level: Groups = None,
    cell_types: CellTypes = None,
    gmt: Gmt = None,
) -> None:
    """Join every analysis in one self-contained page."""
    from cellbasis.output.files import save_bytes

    check_outputs(output, inputs=[gmt])
    page = cellbasis.atlas.report(the_store(), datasets or (), level=level, cell_types=cell_types or (), gmt=gmt)
    save_bytes(page.encode(), output)
    say(f"Wrote {output}.")
