"""Score a model's predicted boxes against the true ones.

Prints COCO's mAP, precision and recall per class, the confusion matrix, the most confused classes,
and the records with the most errors. It needs faster-coco-eval.
"""

from __future__ import annotations

import argparse
import dataclasses

from tfrecord_lite.cli.arguments import (
    add_json,
    add_sources,
    add_where,
    non_negative_int,
    reading_options,
    sources,
    values_of,
)
from tfrecord_lite.cli.detection.common import add_label_map, print_tables, score
from tfrecord_lite.cli.output import OK, print_json
from tfrecord_lite.storage.sources import check_expanded_glob


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument(
        "--truth",
        action="extend",
        nargs="+",
        metavar="SOURCE",
        help="take the truth from these records, joined by source id, else by filename",
    )
    parser.add_argument(
        "--results", metavar="FILE", help="take the predictions from this COCO results file"
    )
    add_label_map(parser)
    add_where(parser)
    parser.add_argument(
        "--iou",
        type=score,
        default=0.5,
        help="the overlap at which a prediction is correct (default: 0.5). It does not affect AP",
    )
    parser.add_argument(
        "--min-score",
        type=score,
        default=0.5,
        metavar="SCORE",
        help="the lowest score at which a prediction counts (default: 0.5). It does not affect AP",
    )
    parser.add_argument(
        "--no-check-classes",
        dest="check_classes",
        action="store_false",
        help="score the predictions even if their classes seem numbered differently",
    )
    parser.add_argument(
        "--absent",
        choices=["auto", "missed", "skip"],
        default="auto",
        help="for images that the predictions do not mention: count their boxes as missed, or skip "
        "them (default: auto, which is missed, but refuses inference on a part of the images)",
    )
    parser.add_argument(
        "--worst",
        type=non_negative_int,
        metavar="N",
        help="list the N records with the most errors (default: 10, or all with --json)",
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from tfrecord_lite.detection.metrics.evaluate import evaluate
    from tfrecord_lite.detection.metrics.scores import evaluation_tables

    check_expanded_glob(arguments.truth or [])
    names = (
        "truth",
        "results",
        "label_map",
        "where",
        "iou",
        "min_score",
        "check_classes",
        "absent",
    )
    options = values_of(arguments, *names) | reading_options(arguments)
    result = evaluate(sources(arguments), progress=True, **options)
    if arguments.json:
        result = dataclasses.replace(result, worst=result.worst[: arguments.worst])
        print_json(dataclasses.asdict(result))
    else:
        print_tables(evaluation_tables(result, arguments.worst))
    return OK
