"""What a change of the code must not hide: from a replay, or from the cache of compiled kernels."""

import importlib
import sys

from cellbasis.deconv.changes import fixes_since
from cellbasis.deconv.solvers import kernels


def test_only_later_fixes_of_that_method_are_named():
    assert any("length bias" in sentence for sentence in fixes_since("cellbasis 0.1.0", "weighted"))
    assert not any("length bias" in sentence for sentence in fixes_since("0.1.0", "svr"))
    assert any("Usual shares" in sentence for sentence in fixes_since("0.2.0", "weighted"))
    assert not any("length bias" in sentence for sentence in fixes_since("0.2.0", "weighted"))
    assert fixes_since("0.3.0", "weighted") == fixes_since("0.10.0", "weighted") == []


def test_a_kernel_is_compiled_again_when_what_it_calls_changes(tmp_path, monkeypatch):
    header = "from cellbasis.deconv.solvers.kernels import inner_kernel, kernel\n"
    (tmp_path / "outer.py").write_text(f"{header}from inner import number\n@kernel\ndef answer(): return number()\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(kernels, "files", lambda _: tmp_path)
    monkeypatch.setattr(kernels, "_source_digest", kernels._source_digest.__wrapped__)
    for number in (1, 2):
        (tmp_path / "inner.py").write_text(f"{header}@inner_kernel\ndef number(): return {number}\n")
        importlib.invalidate_caches()
        assert importlib.import_module("outer").answer() == number
        del sys.modules["outer"], sys.modules["inner"]
    assert len(list(tmp_path.rglob("outer.answer*.nbi"))) == 2
