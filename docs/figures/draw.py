"""Redraw the tutorial's figures, by running the page's own code in this folder."""

import os
import re
from pathlib import Path

import matplotlib

HERE = Path(__file__).resolve().parent

if __name__ == "__main__":
    # With a fixed salt and date, a figure that has not changed keeps its bytes.
    os.environ["SOURCE_DATE_EPOCH"] = "0"
    matplotlib.rcParams.update({"backend": "svg", "svg.hashsalt": "tutorial", "svg.fonttype": "none"})
    os.chdir(HERE)
    page = (HERE.parent / "tutorial.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)), {})
