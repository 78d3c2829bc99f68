"""Random sequences of verbs, against a model of the store that is a few dicts.

CELLBASIS_TEST_SEQUENCES sets how many sequences.
"""

import os
import shutil
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import simulated
from cellbasis import Store
from cellbasis.core.errors import ConflictError
from open_stores import kept_open, query

READ = {"unit": "tpm", "log": "none", "exact_genes": True}
KINDS, NAMES, PICKS = st.sampled_from(["dataset", "cohort"]), st.sampled_from("abc"), st.integers(0, 11)
STATE = """
    SELECT 'dataset' AS kind, name, retired, sample, cell_type AS text, set_aside FROM datasets d
    LEFT JOIN (SELECT * EXCLUDE (retired) FROM samples) s ON s.dataset = d.name
    UNION ALL SELECT 'cohort', name, retired, sample, attributes ->> 'arm', set_aside FROM cohorts c
    LEFT JOIN cohort_samples s ON s.cohort = c.name
    UNION ALL SELECT 'run', run_id || ' ' || stored_cohort, false, sample, NULL, NULL
    FROM runs JOIN fits USING (run_id)"""


@dataclass(eq=False)
class Samples:
    """`texts` is each sample's cell type or arm."""

    texts: dict = field(default_factory=dict)
    columns: dict = field(default_factory=dict)
    aside: set = field(default_factory=set)
    retired: bool = False
    is_used: bool = False


class Lab(RuleBasedStateMachine):
    def __init__(self, template):
        super().__init__()
        self.store = Store(shutil.copy(template, "model.duckdb"))
        self.opened = ExitStack()
        self.opened.enter_context(kept_open(self.store))
        self.sets, self.runs, self.seeds, self.erasures = {}, [], count(100), 0

    def pick(self, number, kind=None):
        keys = [key for key, found in self.sets.items() if kind in (None, key[0]) and found.texts]
        return keys[number % len(keys)]

    def has(self, kind=None):
        return any(kind in (None, key[0]) and found.texts for key, found in self.sets.items())

    def put(self, kind, name, target, **how):
        seed = next(self.seeds)
        values, sheet = simulated.sorted_cells(seed, replicates=1)
        sheet = sheet if kind == "dataset" else sheet[["sample"]].assign(arm="first")
        getattr(self.store, kind).add(values, name, samples=sheet, **how, **READ)
        target.texts |= dict(sheet.to_numpy().tolist())
        target.columns |= values.to_dict("series")

    @initialize()
    def start(self):
        self.add("dataset", "a")
        self.add("cohort", "a")
        self.deconvolve(0)

    @rule(kind=KINDS, name=NAMES)
    def add(self, kind, name):
        if (kind, name) in self.sets:
            with pytest.raises(ConflictError):
                self.put(kind, name, Samples())
        else:
            self.put(kind, name, self.sets.setdefault((kind, name), Samples()))

    @precondition(lambda self: self.has())
    @rule(number=PICKS, how=st.sampled_from(["append", "replace"]))
    def revise(self, number, how):
        found = self.sets[self.pick(number)]
        key = self.pick(number)
        if how == "replace":
            found.texts, found.aside = {}, set()
        self.put(*key, found, **{how: True})

    @precondition(lambda self: self.has())
    @rule(number=PICKS, new=NAMES)
    def rename(self, number, new):
        kind, old = self.pick(number)
        if new != old and (kind, new) in self.sets:
            with pytest.raises(ConflictError):
                getattr(self.store, kind).rename(old, new)
        else:
            assert getattr(self.store, kind).rename(old, new).changed == (new != old)
            self.sets[kind, new] = self.sets.pop((kind, old))

    @precondition(lambda self: self.has())
    @rule(number=PICKS, retired=st.booleans())
    def retire(self, number, retired):
        kind, name = key = self.pick(number)
        verb = getattr(getattr(self.store, kind), "retire" if retired else "reinstate")
        assert verb(name).changed == (retired != self.sets[key].retired)
        self.sets[key].retired = retired

    @precondition(lambda self: self.has())
    @rule(number=PICKS)
    def remove(self, number):
        kind, name = key = self.pick(number)
        if self.sets[key].is_used or any(cohort is self.sets[key] and samples for cohort, samples in self.runs):
            with pytest.raises(ConflictError, match="depend on it"):
                getattr(self.store, kind).remove(name)
        else:
            getattr(self.store, kind).remove(name)
            del self.sets[key]

    @precondition(lambda self: self.has())
    @rule(number=PICKS, place=PICKS)
    def set_aside_or_restore(self, number, place):
        kind, name = key = self.pick(number)
        found = self.sets[key]
        sample = list(found.texts)[place % len(found.texts)]
        getattr(getattr(self.store, kind), "restore" if sample in found.aside else "set_aside")(name, sample, "why")
        found.aside ^= {sample}

    @precondition(lambda self: self.has())
    @rule(number=PICKS, text=st.sampled_from(["NK cell", "B cell"]))
    def correct_sheet(self, number, text):
        kind, name = key = self.pick(number)
        samples = list(self.sets[key].texts)[:2]
        verb, column = (
            (self.store.dataset.relabel, "cell_type") if kind == "dataset" else (self.store.cohort.annotate, "arm")
        )
        verb(name, samples=pd.DataFrame({"sample": samples, column: text}))
        self.sets[key].texts |= dict.fromkeys(samples, text)

    @precondition(lambda self: self.has("cohort"))
    @rule(number=PICKS)
    def deconvolve(self, number):
        key = self.pick(number, "cohort")
        if samples := set(self.sets[key].texts) - self.sets[key].aside:
            table = self.store.deconvolve(key[1], simulated.profiles(), method="lm", permutations=0)
            self.runs.append((self.sets[key], samples))
            assert table.attrs["run_id"] == len(self.runs)

    @precondition(lambda self: self.has("dataset"))
    @rule(number=PICKS)
    def build(self, number):
        key = self.pick(number, "dataset")
        found = self.sets[key]
        if not found.retired and len({text for sample, text in found.texts.items() if sample not in found.aside}) > 2:
            self.store.basis.build(f"m{next(self.seeds)}", "weighted", datasets=key[1])
            found.is_used = True

    @precondition(lambda self: self.has() and self.erasures < 1 + (SEQUENCES > 1))
    @rule(number=PICKS, everyone=st.booleans())
    def erase(self, number, everyone):
        found = self.sets[self.pick(number)]
        samples = list(found.texts)[: None if everyone else 1]
        self.opened.close()
        self.store.erase(samples=samples, yes=True)
        self.opened.enter_context(kept_open(self.store))
        self.erasures += 1
        found.texts = {sample: text for sample, text in found.texts.items() if sample not in samples}
        found.retired |= not found.texts
        self.runs = [(cohort, in_run - set(samples)) for cohort, in_run in self.runs]

    @invariant()
    def the_views_agree_with_the_model(self):
        expected = set()
        for (kind, name), found in self.sets.items():
            for sample, text in found.texts.items() or [(None, None)]:
                is_aside = sample in found.aside
                shown = None if is_aside and kind == "dataset" else text
                expected.add((kind, name, found.retired, sample, shown, "why" if is_aside else None))
            for number, (cohort, samples) in enumerate(self.runs, 1):
                expected |= {
                    ("run", f"{number} {name}", False, sample, None, None) for sample in samples if cohort is found
                }
        rows = query(self.store, STATE).astype(object)
        assert set(rows.where(rows.notna(), None).itertuples(index=False, name=None)) == expected

    def teardown(self):
        with self.opened:
            assert self.store.verify() == []
            for number, (_, samples) in enumerate(self.runs, 1):
                assert not samples or self.store.runs.replay(number).reproduced
            for (kind, name), found in self.sets.items():
                if found.texts:
                    expected = pd.DataFrame({sample: found.columns[sample] for sample in found.texts})
                    np.testing.assert_allclose(getattr(self.store, kind).export(name), expected, rtol=1e-6)


SEQUENCES = int(os.environ.get("CELLBASIS_TEST_SEQUENCES", "2"))


def test_any_sequence_of_verbs_agrees_with_the_model(templates):
    limits = {"max_examples": SEQUENCES, "stateful_step_count": 20, "phases": [Phase.generate]}
    run_state_machine_as_test(
        lambda: Lab(templates / "empty.duckdb"), settings=settings(**limits, suppress_health_check=list(HealthCheck))
    )
