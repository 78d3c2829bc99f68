import duckdb
import numpy as np
import pandas as pd

import simulated
from cellbasis.analysis.qc.screen import Screen, probe
from cellbasis.core.expression import Expression
from cellbasis.registry.versions import summarising


def test_a_rebuild_summarises_only_what_is_new_and_equals_a_build_from_nothing(lab, monkeypatch):
    values, sheet = simulated.sorted_cells(1)
    fresh, fresh_sheet = simulated.sorted_cells(2)
    copies = values.iloc[:, :6].add_prefix("again_")
    sheet = pd.concat([fresh_sheet, sheet[:6].assign(sample=copies.columns)])
    lab.dataset.add(fresh.join(copies), "second", samples=sheet, unit="tpm", log="none")
    summarised, summarise = [], summarising.summarise
    monkeypatch.setattr(summarising, "summarise", lambda data: summarised.append(len(data.samples)) or summarise(data))
    rebuilt = lab.basis.rebuild("lab")
    assert "6 samples of second repeat samples of first, and count once." in rebuilt.notes
    assert summarised == [26, 20]
    with duckdb.connect(lab.path) as connection:
        connection.execute("DELETE FROM dataset_summaries")
    lab.dataset.set_aside("second", list(copies.columns), "copies")
    assert lab.basis.build("afresh").content_hash == rebuilt.content_hash


def test_the_screen_suspects_copies_in_any_unit_or_under_any_label_and_nothing_else():
    generator = np.random.default_rng(0)
    genes = pd.Index([f"G{number}" for number in range(4000)])
    types = np.repeat(["B cell", "NK cell"], 4)
    profiles = np.repeat(generator.lognormal(4, 1, (len(genes), 2)), 4, axis=1)

    def dataset(values, labels=types, prefix="s"):
        names = [f"{prefix}{number}" for number in range(len(labels))]
        return Expression(pd.DataFrame(values, genes, names), "tpm", pd.DataFrame({"cell_type": labels}, names))

    one, other, third = (profiles * generator.lognormal(0, 0.2, profiles.shape) for _ in range(3))
    datasets = [
        dataset(one),
        dataset(other, prefix="GSM100"),
        dataset(one * generator.lognormal(0, 1, (len(genes), 1))),
        dataset(other[:, [0, 4]], ["monocyte"] * 2),
        dataset(third, prefix="GSM100"),
    ]
    screen = Screen([probe(data) for data in datasets])
    assert [screen.suspects(place) for place in range(5)] == [[], [], [0], [1], [1]]
