"""Print the wall time and peak memory of `evidence validate` in each mode, or of the tests, as a Markdown table.

Memory is that of the command and all its descendants together, sampled four times a second. Pages that they share
count once in the first figure (PSS), and once for each process in the second (RSS). Needs Linux.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import psutil
from timer import once

RUNS = {
    "quick": ("evidence validate --quick", "validation validate --quick --out {out}"),
    "default": ("evidence validate", "validation validate --out {out}"),
    "full": ("evidence validate --full", "validation validate --full --out {out}"),
    "tests": ("python3 dev test", "pytest -n 2 --dist loadfile"),
}


def resident(process):
    total = np.zeros(2)
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                info = member.memory_full_info()
                total += info.pss, info.rss
    return total


def run(words):
    """The peak memory and the exit status."""
    peak = 0
    with subprocess.Popen([sys.executable, "-m", *words], stdout=sys.stderr) as command:
        process = psutil.Process(command.pid)
        while command.poll() is None:
            peak = np.maximum(peak, resident(process))
            time.sleep(0.25)
    return peak, command.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", choices=RUNS)
    rows = [
        "| Command | Wall time | CPU time | Peak memory | Summed RSS | Exit status |",
        "|---|---:|---:|---:|---:|---:|",
    ]
    for name in parser.parse_args().runs:
        label, command = RUNS[name]
        with tempfile.TemporaryDirectory() as out:
            wall, cpu, (peak, status) = once(partial(run, [word.format(out=out) for word in command.split()]))
        rows.append(
            f"| `{label}` | {wall:.0f} s | {cpu:.0f} s | {peak[0] / 1e9:.2f} GB | {peak[1] / 1e9:.2f} GB | {status} |"
        )
    print("\n".join(rows))


if __name__ == "__main__":
    main()
