"""Redraw Table 1 and Figures 1 to 3 of the structural paper, and the perforated plane.

python bench/papers FOLDER [--only clusters balls plane]
"""

import argparse
from pathlib import Path

import balls
import clusters
import plane

PARTS = {"clusters": clusters.redraw, "balls": balls.redraw, "plane": plane.redraw}

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("folder", type=Path, help="where the pictures go")
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
arguments = parser.parse_args()
arguments.folder.mkdir(parents=True, exist_ok=True)
for part in arguments.only:
    PARTS[part](arguments.folder)
