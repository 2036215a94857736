"""CPU time and peak memory of `read_vectors` on each format, and of the commands on a large table.

python bench/files.py --rows 50000 --dim 384 --against /path/to/another/checkout/src
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

READ = "import sys; from sid_index.cli.readers import read_vectors; read_vectors(sys.argv[1])"
COMMAND = "from sid_index.cli.main import app; app()"
FILES = ("wide.csv", "lists.csv", "words.txt", "lists.parquet", "lists.jsonl")
COMMANDS = (
    "--help",
    "tune lists.parquet -o out.sid",
    "search out.sid queries.npy -o out.csv",
    "profile lists.parquet --sample 10000",
)


def write_files(rows: int, dim: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    random = np.random.default_rng(0)
    vectors = (random.normal(size=(rows, 16)) @ random.normal(size=(16, dim))).astype(np.float32)
    np.save("queries.npy", vectors[:1000] + 0.5)
    ids = {"id": [f"doc{row}" for row in range(rows)]}
    wide = pa.table(ids | {f"dim_{axis}": vectors[:, axis] for axis in range(dim)})
    pyarrow.csv.write_csv(wide, "wide.csv")
    others = ids | {"tenant": random.integers(50, size=rows)}
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), dim)
    pyarrow.parquet.write_table(pa.table(others | {"embedding": lists}), "lists.parquet")
    lines = Path("wide.csv").read_text().replace('"', "").splitlines()[1:]
    parts = [line.split(",", 1) for line in lines]
    Path("words.txt").write_text("".join(line.replace(",", " ") + "\n" for line in lines))
    Path("lists.csv").write_text("id,v\n" + "".join(f'{id},"[{v}]"\n' for id, v in parts))
    Path("lists.jsonl").write_text("".join(f'{{"id":"{id}","v":[{v}]}}\n' for id, v in parts))


def cost(source: Path, script: str, *arguments: str) -> str:
    process = subprocess.Popen(
        [sys.executable, "-c", script, *arguments],
        env=os.environ | {"PYTHONPATH": str(source)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime
    return "refused" if status else f"{seconds:.2f} s, {usage.ru_maxrss >> 10} MB"


def main() -> None:
    from multiprocessing import Process

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--dim", type=int, default=384)
    parser.add_argument("--against", type=Path, help="the src folder of another version")
    parser.add_argument("--only", choices=("files", "commands"))
    options = parser.parse_args()
    sources = [Path(__file__).parents[1] / "src", *filter(None, [options.against])]
    sources = [source.resolve() for source in sources]
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        # In a process of its own, since a child's peak memory starts at its parent's.
        writer = Process(target=write_files, args=(options.rows, options.dim))
        writer.start()
        writer.join()
        for name in FILES if options.only != "commands" else ():
            costs = [cost(source, READ, name) for source in sources]
            print(f"{name}, {Path(name).stat().st_size >> 20} MB", *costs, sep=" | ", flush=True)
        for source in sources if options.only != "files" else ():
            for command in COMMANDS:
                print(source, command, cost(source, COMMAND, *command.split()), sep=" | ")


if __name__ == "__main__":
    main()
