"""Are my boxes and labels right? List what would harm training, and draw the faulty records.

    python examples/check_boxes.py data/train.record data/label_map.pbtxt boxes.png

`python examples/shapes.py data` makes a dataset to try it on.
"""

import argparse
from itertools import islice

from tfrecord_lite import detection, viz

parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
parser.add_argument("records")
parser.add_argument("label_map")
parser.add_argument("sheet", help="the image to write")
arguments = parser.parse_args()

findings = detection.check(arguments.records, label_map=arguments.label_map)
for finding in findings[:20]:
    print(f"{finding.severity} {finding.code}: {finding}")
print(f"Findings: {len(findings)}")

# No check sees every mistake, so look at some records even when none is faulty.
faulty = {(finding.path, finding.index) for finding in findings if finding.index is not None}
samples = detection.read(arguments.records, label_map=arguments.label_map)
chosen = (sample for sample in samples if not faulty or (sample.path, sample.index) in faulty)
viz.grid(islice(chosen, 12)).save(arguments.sheet)
print(f"Look at {arguments.sheet}")
