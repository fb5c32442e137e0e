"""Draws docs/images/speed.png from the ratios in docs/performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
# Each bar's label, and the text that marks its row of a table. Its ratio is the row's last: that of gRPC alone.
BARS = {
    "All layers, batch 8: Triton": "| 8 | Triton",
    "All layers, batch 1: Triton": "| 1 | Triton",
    "All layers, batch 8: hand-written gRPC": "| 8 | Hand-written",
    "All layers, batch 1: hand-written gRPC": "| 1 | Hand-written",
    "All layers, batch 8: Arrow Flight": "| 8 | Arrow Flight",
    "All layers, batch 1: Arrow Flight": "| 1 | Arrow Flight",
    "All layers, 1 Gbit/s: Arrow Flight": "| Lossless",
    "PNG grids: torchvision + Pillow": "of all layers, PNG",
    "Statistics: torch": "| Stats of all layers, batch 8",
    "Outputs and operations: TorchLens": "TorchLens `trace`",
    "A data set to disk: TorchLens": "TorchLens `extract_dataset`",
    "Grad-CAM: Captum": "| Grad-CAM",
}

lines = (DOCS / "performance.md").read_text().splitlines()
cells = [next(line for line in lines if mark in line).split("|")[-2] for mark in BARS.values()]
ratios = [float(re.findall(r"[\d.]+", cell)[0]) for cell in cells]
figure = Figure(figsize=(8, 4), layout="constrained")
axes = figure.add_subplot(xscale="log", xlim=(0.4, 70), xlabel="times as fast as the peer, over gRPC on 2 CPU cores")
colours = ["#2166ac" if ratio > 1 else "#b2182b" for ratio in ratios]
bars = axes.barh(list(BARS), [ratio - 1 for ratio in ratios], left=1, color=colours)
axes.bar_label(bars, [f"{ratio:g}×" for ratio in ratios], padding=3)
axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
axes.axvline(1, color="black", linewidth=0.8)
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "images/speed.png", dpi=110)
