"""Meeting an unknown dataset: its keys, what they hold, and a schema that reads them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tfrecord_lite.datasets.batching import located
from tfrecord_lite.datasets.profiles import Profile
from tfrecord_lite.datasets.scan import OnCorrupt, ScanOptions
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import specs
from tfrecord_lite.features.messages import parse_example, stored_steps, stored_value
from tfrecord_lite.features.table import TwoKinds
from tfrecord_lite.features.values import NO_KIND, kind_of
from tfrecord_lite.features.vectorised.reader import TooSparse, read_table
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import Source, find_files

SAMPLE_BYTES = 256 << 20
_SAMPLE_FILES = 64
_SAMPLE_RECORDS = 500_000
MAX_KEYS = 10_000
# Where records share few keys, columns are mostly gaps, so only this many are taken at a time.
_SPARSE_RECORDS = 64


class Description:
    def __init__(self, files: int) -> None:
        self.files = files
        self.files_read = 0
        self.is_sample = False
        self.records = 0
        self.payload_bytes = 0
        self.sizes: list[int] = []
        self.examples = 0
        # Why the first payload that is no Example was refused.
        self.first_other: DecodeError | None = None
        self.has_more_keys = False
        self._profiles: dict[tuple[str, bool], Profile] = {}

    @property
    def profiles(self) -> list[Profile]:
        return [self._profiles[name] for name in sorted(self._profiles)]

    def schema(self) -> dict[str, Any]:
        """Keys that hold values of two kinds are left out: no spec reads them."""
        schema: dict[str, Any] = {}
        keys = {key for key, _ in self._profiles}
        for profile in self.profiles:
            name, spec = profile.key, profile.spec(self.examples)
            if spec is None:
                continue
            if profile.is_list and (name, False) in self._profiles:
                while name in keys or name in schema:
                    name += "_steps"
                spec = specs.Steps(spec.spec, key=profile.key)
            schema[name] = spec
        return schema

    def add(self, block: Block) -> None:
        sizes = block.payloads.ends - block.payloads.starts
        self.records += len(block)
        self.payload_bytes += int(sizes.sum())
        self.sizes = [min([int(sizes.min()), *self.sizes]), max([int(sizes.max()), *self.sizes])]
        try:
            self._add_examples(block.payloads)
        except DecodeError:
            self._add_examples(self._only_examples(block))

    def _only_examples(self, block: Block) -> Payloads:
        examples = []
        for row, payload in enumerate(block.payloads.tolist()):
            try:
                parse_example(payload)
                examples.append(payload)
            except DecodeError as error:
                error.index = row
                self.first_other = self.first_other or located(error, block)
        return Payloads.of(examples)

    def _add_examples(self, payloads: Payloads, wanted: set[str] | None = None) -> None:
        try:
            table = read_table(payloads, wanted, sparse=len(payloads) <= _SPARSE_RECORDS)
        except TwoKinds:
            self._add_examples(payloads, self._note_keys_of_two_kinds(payloads))
            return
        except TooSparse:
            for start in range(0, len(payloads), _SPARSE_RECORDS):
                if not self.has_more_keys:
                    self._add_examples(payloads[start : start + _SPARSE_RECORDS], wanted)
            return
        self.examples += table.size
        for is_list, keys in ((False, table.context), (True, table.lists)):
            for key in keys:
                if profile := self._profile(key, is_list):
                    profile.add(table)

    def _note_keys_of_two_kinds(self, payloads: Payloads) -> set[str]:
        """Count the keys that make no column, and return all the others."""
        kinds: dict[tuple[str, bool], list[set[int]]] = {}
        for message in map(parse_example, payloads.tolist()):
            features = {(k, False): [stored_value(v)] for k, v in message.context.feature.items()}
            lists = message.feature_lists.feature_list
            for name, steps in (
                features | {(k, True): stored_steps(lists[k]) for k in lists}
            ).items():
                filled = {kind_of(step) for step in steps if step is not None and len(step)}
                kinds.setdefault(name, []).append(filled - {NO_KIND})
        mixed = {key for (key, _), found in kinds.items() if len(set.union(*found)) > 1}
        for (key, is_list), found in kinds.items():
            if key in mixed and (profile := self._profile(key, is_list)):
                profile.present += len(found)
                profile.kinds.update(*found)
                profile.filled_kinds.update(*found)
        return {key for key, _ in kinds} - mixed

    def _profile(self, key: str, is_list: bool) -> Profile | None:
        if (key, is_list) not in self._profiles:
            if len(self._profiles) >= MAX_KEYS:
                self.has_more_keys = True
                return None
            self._profiles[key, is_list] = Profile(key, is_list)
        return self._profiles[key, is_list]


def describe(
    source: Source,
    *,
    sample: bool = True,
    compression: str | None = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Description:
    """With `sample`, large data is judged by the start of files from all over its list."""
    options = ScanOptions(compression, on_corrupt, max_record_bytes)
    files = find_files(source)
    description = Description(len(files))
    is_small = sum(file.size() or 0 for file in files) <= SAMPLE_BYTES
    if sample and not is_small and len(files) > _SAMPLE_FILES:
        step = (len(files) - 1) / (_SAMPLE_FILES - 1)
        files = [files[round(number * step)] for number in range(_SAMPLE_FILES)]
        description.is_sample = True
    for done, file in enumerate(files):
        description.files_read += 1
        # Of small data, nothing is left out unless it inflates to more than a sample.
        share = 1 if is_small else (done + 1) / len(files)
        for number, block in enumerate(_blocks(file, options)):
            used = max(
                description.payload_bytes / SAMPLE_BYTES, description.records / _SAMPLE_RECORDS
            )
            if description.has_more_keys or (sample and number and used >= share):
                description.is_sample = True
                break
            description.add(block)
    return description


def infer_schema(source: Source, *, sample: bool = True, **options: Any) -> dict[str, Any]:
    """The schema that `tfrecord-lite describe` prints. It reads every record that it was made from.

    Data past 256 MiB or 500,000 records is sampled, unless `sample` is false. The options are
    `compression`, `on_corrupt` and `max_record_bytes`, as for `read_records`.
    """
    description = describe(source, sample=sample, **options)
    if description.first_other:
        raise description.first_other
    return description.schema()


def _blocks(file: RecordFile, options: ScanOptions) -> Iterator[Block]:
    for event in options.scan(file):
        if isinstance(event, Block):
            yield event
        else:
            options.handle(event)
