import copy
import json
import pickle

import numpy as np
import pandas as pd

from cellbasis.cli.terminal import in_shell
from cellbasis.core.messages import (
    Message,
    Note,
    Option,
    Verb,
    Weight,
    by_weight,
    notes_from_document,
    notes_to_document,
    of_kind,
    worded,
)

NOTE = Note(
    "stale",
    "{name} lacks {count:,} {count:gene|genes} of {datasets}. {why} Use {cure}.",
    Weight.WARNING,
    name="pilot --old {0}",
    count=np.int64(1200),
    datasets=pd.Index(list("abcdefg")),
    why=Message("Give ", Option("unit", "tpm"), "."),
    cure=Verb("basis rebuild", ("lab",), (Option("force"),)),
)


def test_a_note_is_worded_at_the_edge_and_users_text_stays_as_typed():
    assert worded(NOTE, in_shell) == (
        "pilot --old {0} lacks 1,200 genes of a, b, c, d, e and 2 more. Give --unit tpm. "
        "Use `cellbasis basis rebuild lab --force`."
    )
    assert "1 gene of" in NOTE.replace_fields(count=1)


def test_a_note_survives_the_store_copying_and_another_process():
    (stored,) = notes_from_document(json.loads(json.dumps(notes_to_document([NOTE]))))
    for note in (stored, copy.deepcopy(NOTE), pickle.loads(pickle.dumps(NOTE))):
        assert (note, note.kind, note.weight, note.cures) == (NOTE, "stale", Weight.WARNING, NOTE.cures)
        assert note.fields["datasets"] == list("abcdefg")


def test_the_note_that_matters_comes_first_and_is_found_by_its_kind():
    notes = [Note("aliases", "Renamed genes.", Weight.DETAIL), "stale {text}", NOTE, NOTE]
    assert by_weight(notes) == [NOTE, "stale {text}", "Renamed genes."]
    assert of_kind(notes[:3], "stale") == [NOTE]
