"""Plot the mix of classes in every 500 records, read sequentially and shuffled.

python examples/class_mix.py docs/class_mix.svg
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import tfrecord_lite as tfr

WINDOW = 500
CLASS_SIZES = [12000, 6000, 4000, 2000, 1000]
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"]
WIDTH, HEIGHT, MARGIN = 300, 150, 50


def records_of(label):
    # Tiny records would all fit in the shuffle buffer, which would show nothing.
    return [{"label": label, "data": bytes(20_000)}] * CLASS_SIZES[label]


def write_one_file(folder):
    labels = range(len(CLASS_SIZES))
    tfr.write(Path(folder, "all"), (record for label in labels for record in records_of(label)))


def write_shards(folder):
    for label in range(len(CLASS_SIZES)):
        tfr.write(Path(folder, f"class{label}"), records_of(label), shards=10)


def ways_to_read(folder):
    schema = {"label": int}
    return {
        "no shuffle": tfr.read_batches(folder, schema, batch_size=WINDOW),
        "Shuffle(0)": tfr.read_batches(folder, schema, batch_size=WINDOW, shuffle=tfr.Shuffle(0)),
        "Dataset.shuffle(0)": tfr.Dataset(folder, schema).shuffle(0).batches(WINDOW),
    }


def text(x, y, words, anchor="start"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'


def panel(title, counts):
    """One stacked column per window, and dashed lines at the overall class fractions."""
    yield text(0, -8, title)
    step = WIDTH / len(counts)
    tops = HEIGHT * (1 - counts.cumsum(axis=1) / WINDOW)
    for label in reversed(range(len(COLOURS))):
        edge = "".join(f"V{top:.1f}h{step:g}" for top in tops[:, label])
        yield f'<path d="M0 {HEIGHT}{edge}V{HEIGHT}z" fill="{COLOURS[label]}"/>'
    for level in tops.mean(axis=0)[:-1]:
        yield f'<path d="M0 {level:.1f}h{WIDTH}" stroke="black" stroke-dasharray="2 3"/>'
    yield text(-4, 10, "100%", "end") + text(-4, HEIGHT, "0%", "end")
    yield text(0, HEIGHT + 15, "first") + text(WIDTH, HEIGHT + 15, "last", "end")
    yield text(WIDTH / 2, HEIGHT + 15, f"{counts.sum():,} records", "middle")


def legend():
    for label, colour in enumerate(COLOURS):
        x = MARGIN + 80 * label
        yield f'<rect x="{x}" y="12" width="12" height="12" fill="{colour}"/>'
        yield text(x + 16, 23, f"class {label}")
    note = f"Classes in every {WINDOW} records. Dashed lines: the whole dataset."
    yield text(MARGIN + 80 * len(COLOURS) + 20, 23, note)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path, help="the SVG file to write")
    output = parser.parse_args().output

    shapes = [*legend()]
    layouts = {"One sorted file": write_one_file, "Ten shards per class": write_shards}
    for row, (name, write) in enumerate(layouts.items()):
        with tempfile.TemporaryDirectory() as folder:
            write(folder)
            for column, (way, batches) in enumerate(ways_to_read(folder).items()):
                counts = [
                    np.bincount(each["label"], minlength=len(CLASS_SIZES)) for each in batches
                ]
                x, y = MARGIN + column * (WIDTH + MARGIN), 60 + row * (HEIGHT + MARGIN)
                drawn = panel(f"{name}, {way}", np.array(counts))
                shapes += [f'<g transform="translate({x} {y})">', *drawn, "</g>"]

    size = f"{3 * (WIDTH + MARGIN) + 20} {2 * (HEIGHT + MARGIN) + 40}"
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size}" font-family="sans-serif" '
        'font-size="13"><rect width="100%" height="100%" fill="white"/>'
    )
    output.write_text("\n".join([opening, *shapes, "</svg>\n"]), encoding="utf-8")


if __name__ == "__main__":
    main()
