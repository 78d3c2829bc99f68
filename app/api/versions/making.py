"""The verbs of `store.basis` that make a version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, TypeAlias

from cellbasis.analysis.evaluation.fingerprints import fitted_on
from cellbasis.api.data.maintenance import Maintained
from cellbasis.api.inputs import (
    LabelSource,
    Names,
    Ref,
    as_list,
    basis_warnings,
    read_named_matrix,
    stored_basis,
    tree_of,
)
from cellbasis.api.verbs import verb
from cellbasis.core.basis import Basis
from cellbasis.core.keywords import Meaning, only
from cellbasis.core.messages import InputError, Message, Option, Verb, listing, of_kind
from cellbasis.core.options import SpeciesName, Unit
from cellbasis.core.recipe import Step
from cellbasis.core.records import Findings, Record
from cellbasis.deconv.settings import PROTOCOLS
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import known_types
from cellbasis.registry.builders import BUILDERS, DEFAULT_BUILDER, checked_builder
from cellbasis.registry.data import cohorts
from cellbasis.registry.data.life_cycle import Change
from cellbasis.registry.store.lab import checked_name
from cellbasis.registry.versions import building, promotion, versions

Parameters: TypeAlias = Annotated[Mapping[str, object] | None, Meaning(flag="--set")]
Builder: TypeAlias = Annotated[str | None, Meaning(choices=tuple(BUILDERS))]
Protocol: TypeAlias = Annotated[str | None, Meaning(choices=tuple(PROTOCOLS))]


@dataclass(frozen=True, eq=False, repr=False)
class NewVersion(Record):
    """The version that a verb made.

    Attributes:
        ref: `name@version`.
        promoted: Whether the bare name means it. Only a first version is promoted when made.
        parent: The version that it came from.
        made_by: A builder, `extend`, `calibrate`, `reestimate`, `import`, `fetch` or `built-in`.
        changed: False if the store had this version already.
        notes: Any loss first, then what was assumed or left out, then what to do next.
    """

    name: str
    version: int
    ref: str
    promoted: bool
    parent: str | None
    made_by: str
    n_genes: int
    n_cell_types: int
    content_hash: str
    changed: bool
    notes: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class CalibratedVersion(NewVersion):
    """A `NewVersion` from a calibration.

    Attributes:
        basis: The calibrated matrix.
        findings: Its `factors`, and its `accuracy` before, after and on left-out donors. None if nothing changed.
    """

    basis: Basis
    findings: Findings | None


class BasisMaking(Maintained[Change]):
    @verb(
        "basis import",
        arguments="source",
        doing="Importing {}",
        did="Imported {}",
        post="/bases/import",
        form="matrices#published",
    )
    def import_(
        self,
        source: Source,
        name: str,
        *,
        unit: Unit | None = None,
        protocol: Protocol = None,
        target: Source | None = None,
        labels: LabelSource | None = None,
    ) -> NewVersion:
        """Store a matrix as the next version of a name.

        Args:
            source: A table of genes × cell types, or a zip file from `export`.
            name: What the store calls it.
            unit: What a table's values are.
            protocol: A table's default protocol.
            target: Target quantiles for arrays under the abis protocol.
            labels: A label map, for columns that the tree does not know.

        Returns:
            The version.

        Example:
            >>> store.basis.import_("LM22.txt", "lm22", unit="intensity")
        """
        checked_name(name, "basis")
        named = read_named_matrix(source, self.store, unit=unit, protocol=protocol, target=target, labels=labels)
        return self._add(name, named.basis, "import", named.notes)

    def fetch(self, name: str) -> NewVersion:
        """Download a published matrix, and store it.

        Args:
            name: `immunostates`, `abis-seq` or `abis-microarray`.

        Returns:
            The version. Its notes give the licence and the citation.

        Example:
            >>> store.basis.fetch("immunostates")
        """
        from cellbasis.ingest.fetch.published import fetch_basis

        basis = fetch_basis(name, tree_of(self.store))
        return self._add(name, basis, "fetch", basis.credits)

    @verb("basis build", doing="Building {}", logs={"basis add": "Added {}"}, post="/bases", form="matrices#build")
    def build(
        self,
        name: str,
        builder: Builder = None,
        *,
        datasets: Names = (),
        exclude: Names = (),
        platforms: Names = (),
        species: SpeciesName | None = None,
        cell_types: Names = (),
        add_markers: Names = (),
        ban_markers: Names = (),
        parameters: Parameters = None,
        batch: str | None = None,
        genes_from: str | None = None,
        force: bool = False,
    ) -> NewVersion:
        """Build a matrix from sorted datasets.

        Args:
            name: A new name, or one whose next version this is.
            builder: Default: the one that built this name, or else `weighted`.
            datasets: Default: every dataset with sorted samples, later ones included.
            exclude: Datasets to leave out.
            platforms: Take only datasets of these platforms.
            species: Take only datasets of this species. Needed if the store has several.
            cell_types: Make ONLY these columns. Default: all that the labels allow.
            add_markers: Genes to keep as markers, whatever their rank.
            ban_markers: Genes never to use.
            parameters: The builder's settings, by name.
            batch: A sample-sheet column, or `dataset`, to correct with ComBat first.
            genes_from: A version whose genes are kept, so that only the values are estimated again.
            force: Build under a name in use even with another builder or wholly other datasets.

        Returns:
            The version.

        Example:
            >>> store.basis.build("lab", exclude="pilot", ban_markers=["XIST"])
        """
        if genes_from and (builder not in (None, "immunostates") or cell_types):
            raise InputError(
                Option("genes_from"), " keeps a version's genes and cell types, and needs the immunostates builder."
            )
        action = "reestimate" if genes_from else checked_builder(builder or self._builder_of(name))
        step = self._step(
            action, datasets, exclude, cell_types, parameters, add_markers=add_markers, ban_markers=ban_markers
        )
        step = replace(step, platforms=as_list(platforms), batch=batch, species=species)
        return self._made(building.build(self.database, name, step, genes_from, force, self.store.progress))

    @verb("basis extend", doing="Extending {}")
    def extend(
        self,
        ref: Ref,
        datasets: Names = (),
        *,
        exclude: Names = (),
        cell_types: Names = (),
        add_markers: Names = (),
        ban_markers: Names = (),
        parameters: Parameters = None,
    ) -> NewVersion:
        """Update a matrix with sorted datasets. The child keeps its parent's columns and genes.

        Args:
            datasets: Default: every dataset that the parent does not hold.
            exclude: Datasets to leave out.
            cell_types: Make these columns AS WELL AS the parent's. The cells may be in datasets that it holds already.
            add_markers: Genes to add as markers, whatever their rank.
            ban_markers: Genes to drop, the parent's too.
            parameters: Settings by name, such as `prior_weight`.

        Returns:
            The version. If cohorts with measured proportions are stored, its notes say how its accuracy compares.

        Example:
            >>> store.basis.extend("immunostates", "linsley")
        """
        step = self._step(
            "extend", datasets, exclude, cell_types, parameters, add_markers=add_markers, ban_markers=ban_markers
        )
        built = building.derive(self.database, ref, step, self.store.progress)
        if not built.is_new:
            return self._made(built)
        accuracy, _ = promotion.compare(self.database, built.version.ref, built.version.parent, self.store.progress)
        return self._made(built, last=accuracy.notes)

    @verb("basis calibrate", is_command=False, doing="Calibrating {}")
    def calibrate(
        self,
        ref: Ref,
        cohort: str | None = None,
        *,
        datasets: Names = (),
        matched: str | None = None,
        parameters: Parameters = None,
    ) -> CalibratedVersion:
        """Fit a matrix to a stored cohort's measured proportions, or scale it for mRNA per cell.

        Args:
            cohort: A stored cohort with measured proportions. Default, for fitted factors: the only such one.
            datasets: Sorted cells, for the `tmm` and `housekeeping` factors.
            matched: Stored RNA-seq of the same samples as an array cohort.
            parameters: The other keywords of `cellbasis.calibrate`, such as `factor` and `method`.

        Returns:
            The version, with its matrix and findings.

        Example:
            >>> store.basis.calibrate("blood", "counted").findings.tables["accuracy"]
        """
        if cohort is None and (parameters or {}).get("factor", "fitted") == "fitted":
            cohort = self._only_measured_cohort()
        step = replace(self._step("calibrate", datasets, (), (), parameters), cohort=cohort, matched=matched)
        built = building.derive(self.database, ref, step, self.store.progress)
        made = self._made(built, first=built.findings.notes if built.findings else ())
        return CalibratedVersion(**made, basis=stored_basis(made.ref, self.store).basis, findings=built.findings)

    @verb("basis rebuild", doing="Rebuilding {}")
    def rebuild(self, name: str) -> NewVersion:
        """Make a stale matrix again from today's data. The bare name keeps its meaning until you promote.

        Args:
            name: A name, for the recipe of the version in use, or `name@3` for that version's.

        Returns:
            The new version, or the old one if it is up to date. The notes begin with any column or samples lost.

        Example:
            >>> store.basis.rebuild("lab").ref
        """
        built = building.rebuild(self.database, name, self.store.progress)
        made, latest = self._made(built), stored_basis(f"{built.version.name}@{versions.LATEST}", self.store)
        if not built.is_new and of_kind(basis_warnings(latest, self.store), "stale"):
            cure = Verb("basis rebuild", (latest.ref,))
            made.notes.append(Message(f"{latest.ref} is stale, but not in use. Rebuild that one with ", cure, "."))
        return made

    def _only_measured_cohort(self) -> str:
        names = [cohort.name for cohort in self.database.look_up(cohorts.measured)]
        if not names:
            raise InputError(
                "No stored cohort has measured proportions. Give one some with ", Verb("cohort annotate"), "."
            )
        if len(names) > 1:
            raise InputError(f"{listing(names)} all have measured proportions. Choose one with ", Option("cohort"), ".")
        return names[0]

    def _builder_of(self, name: str) -> str:
        starts = [step.action for each in self.database.look_up(versions.history, name) for step in each.recipe.steps]
        return next((action for action in reversed(starts) if action in BUILDERS), DEFAULT_BUILDER)

    def _step(
        self, action: str, datasets: Names, exclude: Names, cell_types: Names, parameters: Parameters, **markers: Names
    ) -> Step:
        given = {name: as_list(genes) for name, genes in markers.items() if genes}
        if given and action not in ("weighted", "extend"):
            raise InputError(
                "Only the weighted builder adds or bans markers. Give ", Option("builder", "weighted"), "."
            )
        named, excluded = sorted(as_list(datasets)), sorted(as_list(exclude))
        wanted = known_types(as_list(cell_types), tree_of(self.store))
        return Step(action, named, excluded, cell_types=wanted, parameters={**(parameters or {}), **given})

    def _add(self, name: str, basis: Basis, made_by: str, notes: Sequence[str]) -> NewVersion:
        basis = replace(basis, fitted_on=fitted_on(basis))  # so that children inherit it
        return self._made(building.add_given(self.database, name, basis, made_by), first=notes)

    def _made(self, built: building.Built, first: Sequence[str] = (), last: Sequence[str] = ()) -> NewVersion:
        version = built.version
        with self.database.read() as transaction:
            basis = versions.load_basis(transaction, version.basis_id)
            promoted = versions.resolve(transaction, version.name)
        notes = [*built.losses, *first]
        if built.is_new:
            described = () if version.made_by == "calibrate" and first else basis.notes  # the rest are the parent's
            notes += [*described, f"Made {version.ref}.", *last]
        else:
            notes.append(f"{version.ref} is up to date; nothing changed.")
        if promoted.number != version.number:
            compare, promote = (Verb(f"basis {verb}", (version.ref,)) for verb in ("compare", "promote"))
            unmoved = f"{version.name} still means {promoted.ref}. "
            notes.append(Message(unmoved, "See both scored with ", compare, ", and switch with ", promote, "."))
        return NewVersion(
            **only(NewVersion, vars(version)),
            version=version.number,
            ref=version.ref,
            promoted=promoted.number == version.number,
            n_genes=len(basis.values),
            n_cell_types=len(basis.values.columns),
            changed=built.is_new,
            notes=as_list(notes),
        )
