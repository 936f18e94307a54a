"""Memory while `adloom train` prepares and trains on many rows of Criteo's shape, with default settings. Linux only."""

import argparse
import re
import subprocess
import time
from pathlib import Path

from adloom.infra.registry import Registry
from adloom.infra.workspace import Workspace

from .criteo_shape import CATEGORICAL, NUMERIC, simulate
from .harness import ADLOOM, print_table, scratch, write_project

FILE_ROWS = 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=45_000_000, help="45 million take about 20 GB of disk")
    with scratch() as folder:
        (folder / "data").mkdir()
        for seed in range(parser.parse_args().rows // FILE_ROWS):
            simulate(FILE_ROWS, seed).write_parquet(folder / f"data/{seed:03}.parquet", compression="lz4")
        model = {
            "source": "data",
            "label": "click",
            "numeric": NUMERIC,
            "categorical": CATEGORICAL,
            "train": {"epochs": 1},
        }
        write_project(folder, models={"ctr": model})
        samples = []
        with subprocess.Popen([ADLOOM, "train"], cwd=folder, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:  # anonymous memory: all but mapped files
                if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                    samples.append((time.time(), int(found[1]) * 1024 / 1e9))
                time.sleep(0.05)
        table = []
        for step in Registry(Workspace.locate(folder)).run(1).steps or ():
            peak = max((size for at, size in samples if 0 <= at - step.start <= step.seconds), default=0)
            table.append([step.title, f"{step.seconds:.0f}", f"{peak:.2f}", step.result])
    print_table(["step", "seconds", "peak GB", "result"], table)


if __name__ == "__main__":
    main()
