"""Figures that stay small enough to keep beside the docs."""

import io

from matplotlib.figure import Figure
from PIL import Image


def panels(rows, columns, **options):
    figure = Figure(figsize=(4.4 * columns, 2.8 * rows), dpi=90, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def save(figure, path):
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png")
    Image.open(drawn).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(
        path, optimize=True
    )
