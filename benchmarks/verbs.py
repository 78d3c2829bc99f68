"""Every verb's time on the command line, in Python and over HTTP, as a multiple of deconvolving a stored cohort.

    python benchmarks/verbs.py ../shared/data [--samples 100 1000] [--door command python http] [--only WORD]

The data is simulated, with 19,000 genes: real whole blood and real sorted cells, with noise of their own for each
sample. A command is timed from start to exit, with its peak memory. Python and HTTP make the call that the command
makes, in a warm process, and write no file. Each door does the steps in order, on a store of its own.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager, suppress
from dataclasses import replace
from functools import wraps
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

COMMAND = str(Path(sys.executable).with_name("cellbasis"))
GENES, YARDSTICK = 19_000, "deconvolve first"
NEEDED = ("init", "cohort add", "dataset add", "dataset remove", "deconvolve", "basis build", "basis extend", "compare")
"""Later steps rest on these, so `--only` keeps them."""
FOR_LATER = ("init", "basis export", "runs export 1 -o cells")
STEPS = """
init
inspect first.tsv
cohort add first.tsv --name first --samples first-sheet.tsv --measured measured.tsv --unit tpm
deconvolve first -o out.tsv
deconvolve second.tsv --samples second-sheet.tsv -o out.tsv
compare 1 --group arm -o out.tsv
meta 1 2 --group arm -o out.tsv
differential first --estimates 1 --group arm -o out.tsv
correct first --estimates 1 --keep arm -o out.tsv
dataset add sorted.tsv --name sorted --samples sorted-sheet.tsv --unit tpm
dataset add few.tsv --name trial --samples few-sheet.tsv --unit tpm
dataset remove trial
dataset add few.tsv --name few --samples few-sheet.tsv --unit tpm
dataset list
dataset show sorted
dataset qc sorted
dataset gene CD19
dataset edit few --description simulated
dataset set-aside few few0 --reason trial
dataset restore few few0
dataset relabel few --set few0=monocyte
dataset revert few
dataset revisions few
dataset clear few --column donor
dataset retire few
dataset reinstate few
dataset export sorted -o out.tsv
cohort list
cohort show first
cohort annotate first --samples first-sheet.tsv
cohort edit first --description simulated
cohort set-aside first first1 --reason trial
cohort restore first first1
cohort clear first --column sex
cohort revert first
cohort revisions first
cohort retire first
cohort reinstate first
cohort export first -o out.tsv.gz
basis build lab --dataset sorted
basis extend blood --dataset few
basis status
basis list
basis show lab
basis diff blood@1 blood@2
basis compare blood@2
basis worth blood@2
basis export blood@2 -o matrix.tsv
basis import matrix.tsv --name copy
basis promote lab@1 --force --reason trial
basis rebuild lab
basis calibrate blood --cohort first
basis merges --cohort first
basis rename copy spare
basis retire spare
basis reinstate spare
basis remove spare
basis auto-rebuild off
evaluate accuracy --cohort first -o out.tsv
evaluate concordance --cohort first -o out.tsv
evaluate platform-bias --cohort first -o out.tsv
evaluate disease-bias --cohort first --tissue-column tissue --disease-column arm --healthy control -o out.tsv
evaluate list
evaluate show 1
report evaluation 1 -o out.html
runs list
runs show 1
runs estimates --cell-type monocyte
runs export 1 -o cells.tsv
runs which cells.tsv
runs export 1 -o out.xlsx
runs export 1 -o out.zip
runs replay 1
runs repeat 1 --level broad
runs compare 1 3
runs impact 1 --basis blood@2
runs analyses
runs analysis 1
runs label 1 trial
runs retract 3 --reason trial
runs reinstate 3
analysis label 1 trial
analysis retract 1 --reason trial
analysis reinstate 1
report run 1 -o out.html
report basis lab -o out.html
report diff blood@1 blood@2 -o out.html
report compare 1 3 -o out.html
report estimates --cell-type monocyte -o out.html
report dataset sorted -o out.html
report gene CD19 -o out.html
report coverage -o out.html
atlas markers --dataset sorted -o out.tsv
atlas modules --dataset sorted -o out.tsv
atlas coexpression --dataset sorted -o out.tsv
atlas housekeeping --dataset sorted -o out.tsv
atlas composition --dataset sorted -o out.tsv
atlas map --dataset sorted -o out.tsv
atlas tree --dataset sorted -o out.tsv
atlas compare --dataset sorted --dataset few -o out.tsv
atlas enrich --dataset sorted --genes genes.txt -o out.tsv
types add "trial cell" --parent monocyte
types list
token add reader
token list
token revoke reader
donor-column donor
sql "SELECT count(*) FROM estimates"
log
verify
upgrade
backup backup.duckdb
erase --sample first7 --yes
dataset rename few spare
cohort rename first spare
cohort add few.tsv --name few
cohort remove few
--store other.duckdb init
--store other.duckdb import backup.duckdb
""".strip().splitlines()


def write_inputs(data: Path, samples: int) -> None:
    import numpy as np
    import pandas as pd

    from cellbasis import deconvolve
    from cellbasis.api.inputs import as_cohort
    from cellbasis.output.files import save_table

    generator, folder = np.random.default_rng(0), data / "sorted/linsley_gse60424"
    blood = as_cohort(data / "cohorts/newman_gse127813/expression.tsv.gz").expression.by_gene().values
    sorts = as_cohort(folder / "expression.tsv.gz").expression.by_gene().values
    labels = pd.read_csv(folder / "samples.tsv", sep="\t", index_col=0)["cell_type"]
    sorts = sorts[labels.index[~labels.str.contains("Blood")]]
    for name, real, count in (
        ("first", blood, samples),
        ("second", blood, samples),
        ("sorted", sorts, samples),
        ("few", sorts, 30),
    ):
        real = real.loc[real.mean(axis=1).nlargest(GENES).index].iloc[:, generator.integers(real.shape[1], size=count)]
        values = real.set_axis([f"{name}{number}" for number in range(count)], axis=1).rename_axis("gene")
        values = values * generator.lognormal(0, 0.3, values.shape)
        save_table((1e6 * values / values.sum()).round(3), Path(f"{name}.tsv"))
        sheet = pd.DataFrame({"donor": "d" + values.columns}, values.columns.rename("sample"))
        if name in ("sorted", "few"):
            sheet["cell_type"] = labels[real.columns].to_numpy()
        else:
            sheet = sheet.assign(arm=np.resize(["control", "case"], count), sex=generator.choice([*"FM"], count))
        sheet = (
            sheet.assign(tissue=np.resize(["blood", "blood", "liver"], count), platform=np.resize([*"abc"], count))
            if name == "first"
            else sheet
        )
        save_table(sheet, Path(f"{name}-sheet.tsv"))
    cells = deconvolve("first.tsv", level="broad")[["neutrophil", "monocyte", "B cell", "NK cell", "CD4 T cell"]]
    save_table(0.9 * cells * generator.lognormal(0, 0.03, cells.shape), Path("measured.tsv"))
    Path("genes.txt").write_text("CD19\nMS4A1\nCD79A\nCD79B\nBANK1\nFCRL1\n")


@contextmanager
def command_door():
    def run(step: str) -> dict[str, float]:
        start = time.perf_counter()
        with tempfile.TemporaryFile() as said:
            process = subprocess.Popen([COMMAND, *shlex.split(step)], stdout=subprocess.DEVNULL, stderr=said)
            _, process.returncode, usage = os.wait4(process.pid, 0)
            if process.returncode:
                raise RuntimeError(os.pread(said.fileno(), 10**6, 0).decode()[-300:])
        seconds = time.perf_counter() - start
        return {"command": seconds, "CPU": usage.ru_utime + usage.ru_stime, "GB": usage.ru_maxrss / 1e6}

    yield run


def call_of(step: str):
    """What the command would ask of the library."""
    from cellbasis.cli import commands, main

    calls, presenter_of = [], commands.presenter_of

    def listener(declared):
        @wraps(presenter_of(declared))
        def listen(call, **own):
            own = {name: value[0] if isinstance(value, list) else value for name, value in own.items()}
            calls.append(
                replace(call, given=call.given | {name: own[name] for name in own.keys() & declared.parameters})
            )

        return listen

    with patch.object(commands, "presenter_of", listener), suppress(SystemExit):
        main.main(shlex.split(step))
    return calls[0]


def quietly(step: str) -> dict[str, float]:
    """For a step that a door lacks, or whose file a later step needs."""
    subprocess.run([COMMAND, *shlex.split(step)], check=True, capture_output=True)
    return {}


@contextmanager
def python_door():
    from cellbasis import Store

    def run(step: str) -> dict[str, float]:
        if step.startswith(FOR_LATER):
            return quietly(step)
        call, start = call_of(step), time.perf_counter()
        call(Store("cellbasis.duckdb"))
        return {"python": time.perf_counter() - start}

    yield run


@contextmanager
def http_door():
    import httpx

    from cellbasis.api.verbs import find
    from cellbasis.web.api.routes import Route

    quietly("init")
    server = subprocess.Popen([COMMAND, "serve", "--port", "0"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    address, token = next(
        filter(None, (re.search(rb"(http://\S+)/\?token=(\S+)", line) for line in server.stdout))
    ).groups()
    headers = {"Authorization": f"Bearer {token.decode()}"}
    client = httpx.Client(base_url=f"{address.decode()}/api", headers=headers, timeout=600, trust_env=False)

    def run(step: str) -> dict[str, float]:
        if step == "init":
            return {}
        call = call_of(step)
        declared = find(call.path.replace("cellbasis.api.deconvolution.deconvolve", "store.deconvolve"))
        if not declared.routes:
            return quietly(step) if step.startswith((*FOR_LATER, "backup")) else {}
        route, given, start = Route(declared, *declared.routes[0]), dict(call.given), time.perf_counter()
        if declared.words == "deconvolve" and not Path(given["data"]).is_file():
            given["cohort"] = given.pop("data")
        if declared.words == "differential":  # its route tests the genes of a run's own input
            given["data"] = given.pop("estimates")
        fields = {field: given.pop(names[0]) for field, names in route.in_address.items()}
        address = route.address.format(
            **{name: part[0] if isinstance(part, list) else part for name, part in fields.items()}
        )
        given = {"id" if name == "identifier" else name: value for name, value in given.items()}
        for name, value in given.items():
            if isinstance(value, str | Path) and Path(value).is_file():
                sent = client.post("/uploads", params={"name": str(value)}, content=Path(value).read_bytes())
                given[name] = sent.raise_for_status().json()["id"]
        response = client.get(address, params=given) if route.method == "GET" else client.post(address, json=given)
        while response.is_success and route.method == "POST" and response.json()["state"] in ("queued", "running"):
            response = client.get(f"/jobs/{response.json()['id']}", params={"wait": 100})
        if response.is_error or (route.method == "POST" and response.json()["state"] != "done"):
            raise RuntimeError(response.text[:300])
        return {"http": time.perf_counter() - start}

    try:
        yield run
    finally:
        server.terminate()
        server.wait()


def measure(door: str, inputs: Path, only: list[str]) -> dict[str, dict[str, float]]:
    rows = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for path in inputs.iterdir():
            Path(path.name).symlink_to(path)
        with globals()[f"{door}_door"]() as run:
            for step in STEPS:
                is_wanted = not only or step.startswith(NEEDED) or any(word in step for word in only)
                if is_wanted and (door == "command" or not step.startswith("--store")):
                    rows[step] = run(step)
                    print(step, rows[step], file=sys.stderr)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--samples", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--door", nargs="+", default=["command", "python", "http"])
    parser.add_argument("--only", nargs="+", default=[], help="the steps that hold one of these words")
    arguments = parser.parse_args()
    os.environ.pop("CELLBASIS_STORE", None)
    for samples in arguments.samples:
        with tempfile.TemporaryDirectory() as inputs:
            data, rows = arguments.data.absolute(), {}
            # Each in a fresh process, since a child counts its parent's memory as its own.
            with chdir(inputs), get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                pool.apply(write_inputs, (data, samples))
                for door in arguments.door:
                    for step, row in pool.apply(measure, (door, Path(inputs), arguments.only)).items():
                        rows.setdefault(step, {}).update(row)
        columns = list(dict.fromkeys(name for row in rows.values() for name in row))
        yardstick = next(row for step, row in rows.items() if step.startswith(YARDSTICK))[columns[0]]
        print(f"\n| {samples:,} samples | {' | '.join(columns)} | × deconvolve |\n|---|{'--:|' * (len(columns) + 1)}")
        for step, row in rows.items():
            cells = [f"{row[name]:.2f}" if name in row else "" for name in columns]
            print(f"| `{step}` | {' | '.join(cells)} | {row.get(columns[0], 0) / yardstick:.1f} |")


if __name__ == "__main__":
    main()
