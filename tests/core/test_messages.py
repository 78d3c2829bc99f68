import copy
import pickle

from cellbasis.cli.terminal import in_shell
from cellbasis.core.messages import InputError, Message, Option, Verb, worded

CURES = (Option("gene_table", "my genes.tsv"), Verb("basis rebuild", ("lab; rm",)))
ERROR = InputError("A name like --unit is wrong. Give ", CURES[0], ", or use ", CURES[1], ".")


def test_each_front_end_words_the_cure_and_leaves_the_text_alone():
    assert str(ERROR) == (
        "A name like --unit is wrong. Give `gene_table='my genes.tsv'`, or use `store.basis.rebuild('lab; rm')`."
    )
    assert worded(ERROR.message, in_shell) == (
        "A name like --unit is wrong. Give --gene-table 'my genes.tsv', or use `cellbasis basis rebuild 'lab; rm'`."
    )


def test_cures_survive_joining_copying_and_another_process():
    assert pickle.loads(pickle.dumps(ERROR)).cures == CURES
    assert copy.deepcopy(Message("Skipped: ", ERROR.message)).cures == CURES
