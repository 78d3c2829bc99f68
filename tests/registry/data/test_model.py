"""Random sequences of verbs, against a model of the store that is a few dicts.

Each sequence has every verb twice, in its own order. CELLBASIS_TEST_SEQUENCES sets how many sequences.
"""

import os
import random
import shutil
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import pandas as pd
import pytest

import simulated
from cellbasis import Store
from cellbasis.core.messages import ConflictError
from open_stores import kept_open, query

READ = {"unit": "tpm", "log": "none", "exact_genes": True}
SEQUENCES = int(os.environ.get("CELLBASIS_TEST_SEQUENCES", "6"))
STATE = """
    SELECT 'dataset' AS kind, name, retired, sample, cell_type AS text, set_aside FROM datasets d
    LEFT JOIN (SELECT * EXCLUDE (retired) FROM samples) s ON s.dataset = d.name
    UNION ALL SELECT 'cohort', name, retired, sample, attributes ->> 'arm', set_aside FROM cohorts c
    LEFT JOIN cohort_samples s ON s.cohort = c.name
    UNION ALL SELECT 'run', run_id || ' ' || stored_cohort, false, sample, NULL, NULL
    FROM runs JOIN fits USING (run_id)
    UNION ALL SELECT 'version', number::VARCHAR, retired IS NOT NULL, NULL, NULL, NULL
    FROM version_records WHERE name = 'given' """


@dataclass(eq=False)
class Samples:
    """Each revision has, by sample, its cell type or arm, and whether it is set aside."""

    revisions: list = field(default_factory=list)
    retired: bool = False
    is_used: bool = False

    @property
    def today(self):
        return self.revisions[-1]

    def revise(self, samples):
        if samples != self.today:
            self.revisions.append(samples)


class Lab:
    def __init__(self, template, seed):
        self.store, self.random = Store(shutil.copy(template, "model.duckdb")), random.Random(seed)
        self.opened = ExitStack()
        self.opened.enter_context(kept_open(self.store))
        self.sets, self.runs, self.values, self.seeds = {}, [], {}, count(100)
        self.versions, self.numbers = {}, count(1)

    def pick(self, kind=None):
        """A dataset or cohort that has samples, added now if there is none."""
        while not (keys := [key for key, found in self.sets.items() if kind in (None, key[0]) and found.today]):
            self.add(kind, f"n{next(self.seeds)}")
        kind, name = self.random.choice(keys)
        return getattr(self.store, kind), name, self.sets[kind, name]

    def put(self, section, name, **how):
        values, sheet = simulated.sorted_cells(next(self.seeds), replicates=1)
        sheet = sheet if section is self.store.dataset else sheet[["sample"]].assign(arm="first")
        section.add(values, name, samples=sheet, **how, **READ)
        self.values |= values.to_dict("series")
        return {sample: (text, False) for sample, text in sheet.to_numpy().tolist()}

    def add(self, kind=None, name=None):
        kind, name = kind or self.random.choice(["dataset", "cohort"]), name or self.random.choice("ab")
        if (kind, name) in self.sets:
            with pytest.raises(ConflictError, match="holds other values"):
                self.put(getattr(self.store, kind), name)
        else:
            self.sets[kind, name] = Samples([self.put(getattr(self.store, kind), name)])

    def append(self):
        section, name, found = self.pick()
        found.revise(found.today | self.put(section, name, append=True))

    def replace(self):
        section, name, found = self.pick()
        found.revise(self.put(section, name, replace=True, force=True))

    def revert(self):
        section, name, found = self.pick()
        number = self.random.choice([None, *range(1, len(found.revisions) + 1)])
        earlier = ([{}, *found.revisions])[number or len(found.revisions) - 1]
        if earlier:
            assert section.revert(name, number).changed == (earlier != found.today)
            found.revise(earlier)
        else:
            with pytest.raises(ConflictError, match=r"nothing to go back to|has been erased"):
                section.revert(name, number)

    def rename(self):
        (section, old, found), new = self.pick(), self.random.choice("abc")
        kind = next(key[0] for key, other in self.sets.items() if other is found)
        if new != old and (kind, new) in self.sets:
            with pytest.raises(ConflictError):
                section.rename(old, new)
        else:
            assert section.rename(old, new).changed == (new != old)
            self.sets[kind, new] = self.sets.pop((kind, old))

    def retire_or_reinstate(self):
        (section, name, found), retired = self.pick(), self.random.random() < 0.5
        assert (section.retire if retired else section.reinstate)(name).changed == (retired != found.retired)
        found.retired = retired

    def remove(self):
        section, name, found = self.pick()
        if found.is_used or any(cohort is found and samples for cohort, samples in self.runs):
            with pytest.raises(ConflictError, match="depend on it"):
                section.remove(name)
        else:
            section.remove(name)
            self.sets = {key: other for key, other in self.sets.items() if other is not found}

    def set_aside_or_restore(self):
        section, name, found = self.pick()
        sample, (text, is_aside) = self.random.choice(list(found.today.items()))
        (section.restore if is_aside else section.set_aside)(name, sample, "why")
        found.revise(found.today | {sample: (text, not is_aside)})

    def correct_sheet(self):
        (section, name, found), text = self.pick(), self.random.choice(["NK cell", "B cell"])
        samples = list(found.today)[:2]
        verb, column = (section.relabel, "cell_type") if section is self.store.dataset else (section.annotate, "arm")
        changed = verb(name, samples=pd.DataFrame({"sample": samples, column: text})).changed
        corrected = found.today | {sample: (text, found.today[sample][1]) for sample in samples}
        assert changed or corrected == found.today  # a label may change though its type does not
        found.revisions += [corrected] * changed

    def clear(self):
        section, name, found = self.pick("cohort")
        for sample in [sample for sample, (text, _) in found.today.items() if text][:1]:
            section.clear(name, columns="arm", samples=sample)
            found.revise(found.today | {sample: (None, found.today[sample][1])})

    def deconvolve(self):
        _, name, found = self.pick("cohort")
        if samples := {sample for sample, (_, is_aside) in found.today.items() if not is_aside}:
            table = self.store.deconvolve(name, simulated.profiles(), method="lm", permutations=0)
            self.runs.append((found, samples))
            assert table.attrs["run_id"] == len(self.runs)

    def build(self):
        _, name, found = self.pick("dataset")
        if not found.retired and len({text for text, is_aside in found.today.values() if not is_aside}) > 2:
            self.store.basis.build(f"m{next(self.seeds)}", "weighted", datasets=name)
            found.is_used = True

    def add_version(self):
        number = next(self.numbers)
        assert self.store.basis.import_(simulated.profiles() + number, "given", unit="tpm").version == number
        self.versions[number] = False

    def retire_or_remove_version(self):
        while len(self.versions) < 2:
            self.add_version()
        number, verb = self.random.choice(list(self.versions)), self.random.choice(["retire", "remove"])
        if number == 1:
            with pytest.raises(ConflictError, match="promoted version"):
                getattr(self.store.basis, verb)("given@1")
            return
        getattr(self.store.basis, verb)(f"given@{number}")
        self.versions[number] = True
        if verb == "remove":
            del self.versions[number]

    def erase(self):
        _, _, found = self.pick()
        samples = list(found.today)[: self.random.choice([1, 2, None])]
        self.opened.close()
        self.store.erase(samples=samples, yes=True)
        self.opened.enter_context(kept_open(self.store))
        found.revisions = [{name: row for name, row in old.items() if name not in samples} for old in found.revisions]
        found.retired |= not found.today
        self.runs = [(cohort, in_run - set(samples)) for cohort, in_run in self.runs]

    def check_views(self):
        expected = {("version", str(number), retired, None, None, None) for number, retired in self.versions.items()}
        for (kind, name), found in self.sets.items():
            for sample, (text, is_aside) in found.today.items() or [(None, (None, False))]:
                shown = None if is_aside and kind == "dataset" else text
                expected.add((kind, name, found.retired, sample, shown, "why" if is_aside else None))
            for number, (cohort, samples) in enumerate(self.runs, 1):
                expected |= {
                    ("run", f"{number} {name}", False, sample, None, None) for sample in samples if cohort is found
                }
        rows = query(self.store, STATE).astype(object)
        assert set(rows.where(rows.notna(), None).itertuples(index=False, name=None)) == expected

    def check_values(self):
        assert self.store.verify() == []
        for number, (_, samples) in enumerate(self.runs, 1):
            assert not samples or self.store.runs.replay(number).reproduced
        for (kind, name), found in self.sets.items():
            section = getattr(self.store, kind)
            assert section.revisions(name)["n_samples"].tolist() == list(map(len, found.revisions))
            if found.today:
                expected = pd.DataFrame({sample: self.values[sample] for sample in found.today})
                np.testing.assert_allclose(section.export(name), expected, rtol=1e-6)


VERBS = """add append replace revert rename retire_or_reinstate remove set_aside_or_restore correct_sheet clear
    deconvolve build add_version retire_or_remove_version erase"""


@pytest.mark.parametrize("seed", range(SEQUENCES))
def test_any_sequence_of_verbs_agrees_with_the_model(templates, seed):
    lab, verbs = Lab(templates / "empty.duckdb", seed), 2 * VERBS.split()
    with lab.opened:
        for verb in lab.random.sample(verbs, len(verbs)):
            print(verb)
            getattr(lab, verb)()
            lab.check_views()
        lab.check_values()
