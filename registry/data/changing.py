"""Making and storing the next revision of a dataset or cohort. The work is done first, with no lock held."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import sqlalchemy as sa

from cellbasis.core.expression import Expression, Measured
from cellbasis.core.messages import ConflictError, InputError, Message, Note, Option, Verb, Weight, listing
from cellbasis.ingest.sheets.merging import SAME_SHARE, by_cell_type, measurements_of, merged_sheet
from cellbasis.registry.data import cohorts, datasets, expression_values, life_cycle, revisions
from cellbasis.registry.data.copies import stored_copies
from cellbasis.registry.data.erasure import marks
from cellbasis.registry.data.expression_values import HashedExpression
from cellbasis.registry.data.life_cycle import Change
from cellbasis.registry.data.revisions import Revision
from cellbasis.registry.store import lab, log
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.schema import matrices, sample_sets

CHANGE_BY_VERB = {"append": "appended to", "replace": "replaced", "revert": "reverted"}
FEWEST_SHARED_GENES = 0.5
LEAVE_ERASED_OUT = Message("Take them out of the file. If they may be stored after all, give ", Option("force"), ".")


@dataclass(frozen=True, eq=False)
class Draft:
    """What a verb would store. `values` is None if the store has them, as the table of `after`."""

    verb: str
    before: Revision | None
    after: Revision
    values: HashedExpression | None = None
    notes: Sequence[str] = ()


def with_file(database: Database, verb: str, before: Revision | None, incoming: Revision, given: Expression) -> Draft:
    """The draft of `add`, `append` or `replace`. Datasets are kept as float32, with one row for each gene."""
    after, notes, tpm_factors = incoming, given.notes, []
    if before and verb == "append":
        stored = database.look_up(revisions.expression_of, before)
        after, given = _appended(before, stored, incoming, given)
        notes = (*notes, *given.notes)
    elif before and verb == "replace":
        after = _with_sheet(before, incoming, incoming.sheet.index)
        after = replace(after, gene_table_hash=incoming.gene_table_hash, notes=incoming.notes)
    if after.kind == "dataset":
        given = given.by_gene()
        given = replace(given, values=given.values.astype(np.float32))
        tpm_factors = given.tpm_factors()[1].tolist()
    values = HashedExpression.of(given)
    if before and values.content_hash == before.values_hash and (verb != "add" or after.kind == "cohort"):
        verb = "annotate" if verb == "add" else verb
        return Draft(verb, before, _with_sheet(before, incoming, before.sheet.index), None, notes)
    after = replace(after, values_hash=values.content_hash, tpm_factors=tpm_factors)
    return Draft(verb, None if verb == "add" else before, after, values, notes)


def _appended(
    before: Revision, stored: Expression, incoming: Revision, given: Expression
) -> tuple[Revision, Expression]:
    """The stored samples, then the new ones. A file may repeat stored samples, if their values are the same."""
    if stored.unit not in (None, given.unit):
        raise InputError(
            f"The unit of {before.name} is {stored.unit}, and that of the new samples is "
            f"{given.unit or 'not known'}. If they are the same, say so with ",
            Option("unit", stored.unit),
            "; otherwise store them under another name.",
        )
    old, new = _by_row(stored.values), _by_row((given.by_gene() if before.kind == "dataset" else given).values)
    shared = old.index.intersection(new.index)
    if len(shared) < FEWEST_SHARED_GENES * max(len(old), len(new)):
        raise InputError(
            f"The new samples have {len(new):,} genes and {before.name} has {len(old):,}, but only {len(shared):,} are "
            "in both. Store them under another name."
        )
    repeated = new.columns.intersection(old.columns)
    is_same = np.isclose(old.loc[shared, repeated], new.loc[shared, repeated], rtol=1e-5, equal_nan=True).all(axis=0)
    if not is_same.all():
        raise ConflictError(
            f"{before.name} has other values for {listing(repeated[~is_same])}. Give the new samples names of their "
            "own, or correct the whole file with ",
            Option("replace"),
            ".",
        )
    new = new.drop(columns=repeated)
    if new.columns.empty:
        return before, stored
    values = pd.concat([old, new], axis=1, sort=False).droplevel(1)
    known_lengths = [lengths for lengths in (stored.lengths, given.lengths) if lengths is not None]
    lengths = pd.concat(known_lengths).groupby(level=0, sort=False).first() if known_lengths and stored.unit else None
    notes = []
    if unshared := len(values) - len(shared):
        template = "{count:,} genes are in only some batches, and count as not measured in the others."
        notes.append(Note("unshared_genes", template, count=unshared))
    after = replace(_with_sheet(before, incoming, values.columns), platform=before.platform or incoming.platform)
    if incoming.platform and before.platform and incoming.platform not in before.platform.split("; "):
        of_samples = pd.Series(before.platform, values.columns).mask(values.columns.isin(new), incoming.platform)
        sheet = after.sheet.assign(platform=after.sheet.get("platform", of_samples).fillna(of_samples))
        after = replace(after, sheet=sheet, platform=f"{before.platform}; {incoming.platform}")
    after = replace(after, notes=tuple(dict.fromkeys([*before.notes, *incoming.notes, *notes])))
    return after, Expression(values, stored.unit, lengths=lengths, notes=tuple(notes))


def _by_row(values: pd.DataFrame) -> pd.DataFrame:
    """An array's gene has a row for each probe, which pair up in order."""
    return values.set_axis(pd.MultiIndex.from_arrays([values.index, values.groupby(level=0).cumcount().to_numpy()]))


def _with_sheet(before: Revision, incoming: Revision, samples: pd.Index) -> Revision:
    """These samples. Those that keep their names keep their sheet rows, measurements and exclusions."""
    sheet = merged_sheet(before.sheet.reindex(samples.rename("sample")), incoming.sheet)
    if before.kind == "dataset":  # here an empty cell is a decision
        sheet.loc[incoming.sheet.index, "cell_type"] = incoming.sheet["cell_type"]
    reasons = before.set_aside | incoming.set_aside
    return replace(
        before,
        sheet=sheet,
        set_aside={sample: reason for sample, reason in reasons.items() if sample in samples},
        measured=measurements_of(before.measured, samples),
        platform=incoming.platform or before.platform,
    )


def reverted(database: Database, before: Revision, number: int | None) -> Draft:
    """An earlier revision as the next one. Default: the one before today's."""
    if number is None and before.number == 1:
        raise ConflictError(
            f"{before.name} has not been changed since it was added, so there is nothing to go back to."
        )
    number = before.number - 1 if number is None else number
    earlier = database.look_up(revisions.read, before.kind, before.name, number)
    if earlier.sheet.index.empty:
        raise ConflictError(f"Every sample of revision {number} has been erased. Name another.")
    went_back = Note("reverted", "{name} is as it was at revision {number}.", name=before.name, number=number)
    return Draft("revert", before, earlier, None, [went_back])


def cleared(before: Revision, samples: Sequence[str], columns: Sequence[str], measured: bool) -> Draft:
    """Without these samples' cells in some columns of the sheet or the measurements, or in all measurements."""
    sheet, stored = before.sheet.copy(), before.measured or Measured(pd.DataFrame(), {})
    own = sheet.columns.drop(["label", "cell_type"], errors="ignore") if before.kind == "dataset" else sheet.columns
    labels = list(stored.values.columns) if measured else []
    for column in columns:
        of_type = [label for label in stored.values.columns if column in (label, stored.cell_types.get(label))]
        if column in own:
            sheet.loc[list(samples), column] = None
        elif of_type:
            labels += of_type
        else:
            known = listing(dict.fromkeys([*own, *stored.cell_types.values()]), 30) or "none"
            raise InputError(f"{before.name} has no column {column!r} that can be cleared. It has: {known}.")
    shares = stored.values.copy()
    shares.loc[shares.index.isin(samples), labels] = np.nan
    shares = shares.dropna(how="all").dropna(axis=1, how="all")
    types = {label: name for label, name in stored.cell_types.items() if label in shares}
    after = replace(
        before,
        sheet=sheet.drop(columns=[column for column in columns if column in own and sheet[column].isna().all()]),
        measured=measurements_of(replace(stored, values=shares, cell_types=types), sheet.index),
    )
    return Draft("clear", before, after)


def store(database: Database, draft: Draft, reason: str = "", *, force: bool = False) -> Change:
    """Store the draft, unless it says the same as the revision that it was made from."""
    before, after, values = draft.before, draft.after, draft.values
    kind, name = after.kind, after.name
    if before and after.says_the_same_as(before):
        return _held(name) if draft.verb in ("append", "replace") else life_cycle.unchanged(name, *draft.notes)
    if before and draft.verb == "replace" and not force:
        _require_nothing_lost(before, after)
    notes, logged = (list(_differences(before, after, is_logged)) if before else [] for is_logged in (False, True))
    with database.write() as transaction:
        if not before and kind == "dataset" and (twin := _twin(transaction, after)):
            return _held(twin.name, *_about_twin(twin, after))
        if not before and name in revisions.names(transaction, kind):
            raise ConflictError(
                f"A {kind} named {name!r} holds other values. Choose another name, add new samples to it with ",
                Option("append"),
                ", or correct a wrong file or unit with ",
                Option("replace"),
                ".",
            )
        if values:
            notes += _check_erasures(transaction, before, after, values, force)
        if values and draft.verb != "replace" and kind == "cohort":
            notes += _already_stored(transaction, after, values)
        table = expression_values.save(transaction, values) if values else after.stored["matrix_id"]
        after = replace(after, notes=marks.cleaned(transaction, after.notes, after.sheet))
        after = replace(after, stored=before.stored if before else {})
        number = revisions.commit(transaction, after, _change(transaction, draft), table)
        if values and kind == "cohort":
            cohorts.link_runs(transaction)
        template = "Revision {number}." if before else "{count:,} samples."
        opening = Note("revision", template, number=number, count=len(after.sheet))
        is_told = any(note.fields.get("reason") == reason for note in logged)
        details = opening, *logged, "" if is_told else life_cycle.as_reason(reason)
        template = "Stored revision {number} of {name}." if before else "Stored the {kind} {name}."
        told = [*draft.notes, *notes, Note("stored", template, kind=kind, name=name, number=number)]
        return life_cycle.log_change(transaction, kind, draft.verb, name, told, *details)


def _held(name: str, *notes: str) -> Change:
    same = Note("unchanged", "The store holds this already as {name}; nothing changed.", name=name)
    return Change(name, False, [], [], [same, *notes])


def _require_nothing_lost(before: Revision, after: Revision) -> None:
    """A file with none of the stored names is more often the wrong one, or spelt otherwise, than a fresh start."""
    if before.sheet.index.isin(after.sheet.index).any():
        return
    old, new = (side.sheet.dropna(axis=1, how="all").columns for side in (before, after))
    lost = [f"the sheet's {listing(old.difference(new, sort=False))}"] if len(old.difference(new)) else []
    if lost := lost + ["the measured proportions"] * bool(before.measured and not after.measured):
        raise ConflictError(
            f"The file's samples ({listing(after.sheet.index, 3)}) share no name with those of {before.name} "
            f"({listing(before.sheet.index, 3)}), so it would lose {' and '.join(lost)}. Check the file and its names, "
            "or replace it anyway with ",
            Option("force"),
            ".",
        )


def _check_erasures(
    transaction: Transaction, before: Revision | None, after: Revision, values: HashedExpression, force: bool
) -> list[Note]:
    """Erased values are known anywhere. Names repeat between studies, so they count only where somebody was erased."""

    def people(revision: Revision) -> list[str]:
        column = lab.donor_column(transaction, revision.sheet.columns)
        return [*revision.sheet.index, *(revision.sheet[column].dropna() if column else ())]

    erasures = log.erasures(transaction, after.kind, after.name) if before else []
    new = sorted(set(people(after)) - set(people(before))) if before and erasures else []
    marks.refuse_return(transaction, values.expression.values, LEAVE_ERASED_OUT, new, force=force)
    if not new or all(entry["notes"] for entry in erasures):
        return []
    template = "An older release erased samples from {name}, and kept no mark of them. Check that none has come back."
    return [Note("once_erased", template, Weight.WARNING, name=after.name)]


def _change(transaction: Transaction, draft: Draft) -> str:
    """What became of it, as words that follow "was"."""
    before, after = draft.before, draft.after
    if before is None:
        return "added"
    if before.values_hash != after.values_hash:
        return CHANGE_BY_VERB[draft.verb]
    if after.kind == "dataset":
        return "relabelled"
    drawn_on = {"platform", *(lab.donor_column(transaction, side.sheet.columns) for side in (before, after))}
    is_only_described = (
        drawn_on.isdisjoint(_changed_cells(before, after)["column"])
        and before.set_aside.keys() == after.set_aside.keys()
        and by_cell_type(before.measured).equals(by_cell_type(after.measured))
    )
    return revisions.DESCRIBED if is_only_described else "changed"


def _twin(transaction: Transaction, revision: Revision) -> datasets.DatasetRecord | None:
    """The dataset that has these values and has had this sheet."""
    same_values = datasets.records(transaction, matrices.c.content_hash == revision.values_hash)
    twin = same_values.get(revision.name) or next((other for other in same_values.values() if not other.retired), None)
    history = revisions.select(transaction, revisions.named("dataset", twin.name)) if twin else []
    if twin and revision.sheet_hash not in [earlier.stored["sheet_hash"] for earlier in history]:
        relabel = Verb("dataset relabel", (twin.name,))
        raise ConflictError(
            f"These values are stored as {twin.name!r} with another sample sheet. Change that with ", relabel, "."
        )
    return twin


def _about_twin(twin: datasets.DatasetRecord, offered: Revision) -> Iterator[Note]:
    if twin.retired:
        yield Note("retired", "It is retired. Bring it back with {cure}.", cure=Verb("dataset reinstate", (twin.name,)))
    if offered.platform not in (None, twin.platform):
        edit = Verb("dataset edit", (twin.name,), (Option("platform", offered.platform),))
        template = "Its platform is {platform}. Change that with {cure}."
        yield Note("other_platform", template, platform=twin.platform or "not given", cure=edit)


def _already_stored(transaction: Transaction, cohort: Revision, values: HashedExpression) -> Iterator[Note]:
    """Builds count a sorted sample once, but evaluations would count a cohort's samples under each of its names."""
    query = sa.select(sample_sets.c.name, matrices.c.id).select_from(revisions.EVERY_REVISION)
    others = transaction.rows(query.where(cohorts.IS_COHORT, revisions.IS_LATEST, sample_sets.c.name != cohort.name))
    copies = stored_copies(transaction, values.expression.values, {other["id"] for other in others})
    for other in (other for other in others if other["id"] in copies):
        samples = list(dict.fromkeys(sample for sample, *_ in copies[other["id"]]))
        which = "all of its samples" if len(samples) == len(cohort.sheet) else samples
        template = "The values of {samples} are already stored in the cohort {cohort}, and would count twice."
        yield Note("stored_twice", template, Weight.WARNING, samples=which, cohort=other["name"])


def _differences(before: Revision, after: Revision, is_logged: bool) -> Iterator[Note]:
    """The log gets every sample's name, but none of its values: a name can be erased from it, and a value not."""
    named = "{samples:1000000}" if is_logged else "{samples}"
    old_samples, new_samples = before.sheet.index, after.sheet.index
    for kind, samples in (
        ("added", new_samples.difference(old_samples, sort=False)),
        ("dropped", old_samples.difference(new_samples, sort=False)),
        ("restored", new_samples.intersection(list(before.set_aside)).difference(list(after.set_aside), sort=False)),
    ):
        if len(samples):
            yield Note(kind, f"{kind.capitalize()} {named}.", samples=samples)
    by_reason = defaultdict(list)
    for sample, reason in after.set_aside.items():
        if before.set_aside.get(sample) != reason:
            by_reason[reason].append(sample)
    for reason, chosen in by_reason.items():
        yield Note("set_aside", f"Set aside {named}{' ({reason})' if reason else ''}.", samples=chosen, reason=reason)
    if before.platform != after.platform:
        yield life_cycle.edited("platform", before.platform, after.platform)

    cells = _changed_cells(before, after)
    is_type = cells["column"].eq("cell_type") & (after.kind == "dataset")
    for (old, new), rows in cells[is_type].fillna("no type").groupby(["old", "new"], sort=False):
        yield Note(
            "relabelled", f"Relabelled {named} from {{old}} to {{new}}.", samples=rows["sample"], old=old, new=new
        )
    for what, table in (("", cells[~is_type]), ("measured ", _changed_shares(before, after))):
        if len(filled := table[table["old"].isna()]):
            template = f"Added {what}{{columns:20}} for {{count:,}} {{count:sample|samples}}."
            yield Note("filled", template, columns=filled["column"].unique(), count=filled["sample"].nunique())
        for column, rows in table[table["old"].notna()].fillna("nothing").groupby("column", sort=False):
            changes = rows["sample"] if is_logged else rows["sample"] + " from " + rows["old"] + " to " + rows["new"]
            yield Note("changed", f"Changed {what}{{column}} of {named}.", column=column, samples=changes)


def _changed_cells(before: Revision, after: Revision) -> pd.DataFrame:
    """The sheet's cells that differ, for the samples that both revisions have."""
    samples = after.sheet.index.intersection(before.sheet.index, sort=False)
    columns = before.sheet.columns.union(after.sheet.columns, sort=False)
    old, new = (side.sheet.reindex(index=samples, columns=columns).astype("str") for side in (before, after))
    rows, places = (old.ne(new) & (old.notna() | new.notna())).to_numpy(bool).nonzero()
    texts = {"old": old.to_numpy(object)[rows, places], "new": new.to_numpy(object)[rows, places]}
    return pd.DataFrame({"sample": samples[rows], "column": columns[places], **texts}, dtype=object)


def _changed_shares(before: Revision, after: Revision) -> pd.DataFrame:
    both = pd.concat({"old": by_cell_type(before.measured), "new": by_cell_type(after.measured)}, axis=1)
    both = both[~(both["old"] - both["new"]).abs().le(SAME_SHARE)]
    texts = both.map(lambda share: f"{100 * share:.6g}%", na_action="ignore").astype(object)
    texts = texts.rename_axis(["sample", "column"]).reset_index()
    return texts[texts["sample"].isin(after.sheet.index)]
