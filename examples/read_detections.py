"""What was detected? Print the predictions in inference output, and draw them on their images.

    python examples/read_detections.py data/detections.record data/label_map.pbtxt data/images drawn

`python examples/shapes.py data` makes such output to try it on.
"""

import argparse
from pathlib import Path

from tfrecord_lite import detection, viz

parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
parser.add_argument("records")
parser.add_argument("label_map")
parser.add_argument("images", help="the folder of images, for records that hold no pixels")
parser.add_argument("output", type=Path, help="the folder to draw into")
parser.add_argument("--min-score", type=float, default=0.5)
arguments = parser.parse_args()

arguments.output.mkdir(parents=True, exist_ok=True)
samples = detection.read(arguments.records, label_map=arguments.label_map, images=arguments.images)
for number, sample in enumerate(samples):
    if sample.predictions is None:
        raise SystemExit(f"{sample.path}, record {sample.index} holds no predictions")
    found = sample.predictions[sample.predictions.scores >= arguments.min_score]
    # Without an image or a stored size, the corners stay between 0 and 1.
    corners = found.in_pixels(sample.width or 1, sample.height or 1)
    for name, score, box in zip(found.names, found.scores, corners, strict=True):
        print(f"{sample.filename}  {name:10} {score:.2f} ", *(f"{edge:7.2f}" for edge in box))
    viz.draw(sample, min_score=arguments.min_score).save(arguments.output / f"{number:06}.png")
