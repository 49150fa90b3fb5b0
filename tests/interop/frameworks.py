"""Runs the recipes of docs/training.md, and checks what they train on: `python frameworks.py NAME`.

The frameworks keep global state, so each scenario gets a process of its own. Ranks are forked
after the slow imports, and meet through a file.
"""

import contextlib
import json
import os
import re
import sys
import tempfile
import zlib
from functools import partialmethod
from pathlib import Path

import numpy as np

import tfrecord_lite as tfr

PAGE = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
NAMES = {"__name__": "__main__"}
# Neither the ranks nor the batches divide it evenly.
RECORDS = 101


class StoppedError(Exception):
    pass


def run_recipe(heading, block=0):
    section = PAGE[PAGE.index(f"# {heading}\n") :]
    exec(re.findall(r"```python\n(.*?)```", section, re.DOTALL)[block], NAMES)


def write_numbered_records():
    """A record's number is its first token, and its red channel, which survives any crop."""
    images = np.random.default_rng(0).integers(256, size=(RECORDS, 48, 64, 3), dtype=np.uint8)
    images[..., 0] = np.arange(RECORDS)[:, None, None]
    rows = (
        {"image": image, "tokens": [n] + [7] * (n % 3), "label": n % 2}
        for n, image in enumerate(images)
    )
    tfr.write("train", rows, {"image": tfr.Image(), "tokens": list[int], "label": int}, shards=4)


def launch(train, world, stop_after=None):
    """For each rank and step, the `[number, checksum]` of each record that reached the model."""
    import torch

    steps = []

    def log_inputs(module, inputs):
        if isinstance(module, torch.nn.Conv2d):
            numbers = (inputs[0][:, 0, 0, 0] * 255).round().int()
        elif type(module).__name__ == "BertEmbeddings":
            numbers = inputs[0][:, 0]
        else:
            return
        if len(steps) == stop_after:
            raise StoppedError
        checksums = [zlib.crc32(row.numpy().tobytes()) for row in inputs[0]]
        steps.append([*zip(numbers.tolist(), checksums, strict=True)])

    def run(rank, folder):
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world))
        os.environ.update(LOCAL_WORLD_SIZE=str(world), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
        rendezvous = (folder / "rendezvous").as_uri()
        torch.distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=world)
        torch.multiprocessing.set_start_method("fork", force=True)
        torch.nn.modules.module.register_module_forward_pre_hook(log_inputs)
        with contextlib.suppress(StoppedError):
            train()
        (folder / str(rank)).write_text(json.dumps(steps))
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()

    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    torch.multiprocessing.start_processes(run, (folder,), nprocs=world, start_method="fork")
    return [json.loads((folder / str(rank)).read_text()) for rank in range(world)]


def check_resuming(*recipes, world=2):
    """A job that is stopped three times trains on the same batches as one that never is."""

    def train():
        for heading, block in recipes:
            run_recipe(heading, block)

    write_numbered_records()
    steps = -(-RECORDS // (16 * world))
    NAMES["SAVE_EVERY"] = 1
    resumed = [[] for _ in range(world)]
    # It stops within the first epoch, at its end, and within the second.
    for stop_after in (1, steps - 1, 3, None):
        for seen, more in zip(resumed, launch(train, world, stop_after), strict=True):
            seen += more

    Path("whole").mkdir()
    os.chdir("whole")
    write_numbered_records()
    NAMES["SAVE_EVERY"] = 500
    whole = launch(train, world)
    assert [len(rank) for rank in whole] == [2 * steps] * world
    first, second = (
        [record for rank in whole for step in rank[start : start + steps] for record in step]
        for start in (0, steps)
    )
    assert sorted(n for n, _ in first) == sorted(n for n, _ in second) == [*range(RECORDS)]
    assert [n for n, _ in first] != [n for n, _ in second]
    assert resumed == whole, [[[n for n, _ in step] for step in run[0]] for run in (resumed, whole)]
    return first, second


def check_records(train):
    """`train()` takes one epoch on two ranks, in the framework's own order."""

    def with_records():
        run_recipe("Classification")
        run_recipe("Tokens")
        train()

    seen = [n for rank in launch(with_records, 2) for step in rank for n, _ in step]
    assert set(seen) == set(range(RECORDS))
    assert len(seen) <= 128  # The samplers repeat records to fill the last step.


def records_loader():
    from torch.utils.data import DataLoader

    tfrt = NAMES["tfrt"]
    images = tfr.Dataset("train@4", {"image": tfr.Image(size=(32, 32)), "label": int})
    return DataLoader(tfrt.Records(images), 16, shuffle=True, collate_fn=tfrt.collate)


def torchdata():
    import torchdata.stateful_dataloader  # noqa: F401

    first, second = check_resuming(("Classification", 0), ("Classification", 1), world=1)
    same_crops = [record for record in first if record in second]
    assert len(same_crops) < 5


def lightning():
    import lightning
    import torch._dynamo

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = NAMES["model"]

        def training_step(self, batch):
            return NAMES["loss_of"](self.model, batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    def with_records():
        trainer = lightning.Trainer(max_epochs=1, devices=2, strategy="ddp")
        trainer.fit(Classifier(), records_loader())

    check_resuming(("Classification", 0), ("Lightning", 0))
    check_records(with_records)


def accelerate():
    import pytest
    import torch._dynamo
    from accelerate import Accelerator

    def with_prepare():
        accelerator = Accelerator()
        for batch in accelerator.prepare(records_loader()):
            NAMES["loss_of"](NAMES["model"], batch)
        loader = torch.utils.data.DataLoader(NAMES["batches"], batch_size=None)
        if accelerator.is_main_process:  # It reads for all ranks.
            with pytest.raises(Exception, match="prepare"):
                next(iter(accelerator.prepare(loader)))

    check_resuming(("Classification", 0), ("Accelerate", 0))
    check_records(with_prepare)


def trainer():
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
    from transformers.models.bert.modeling_bert import BertEmbeddings

    def call_with_positional_ids(embeddings, input_ids, **options):
        """A hook on all modules sees no keyword arguments."""
        return call(embeddings, input_ids, **options)

    def with_records():
        tfrt = NAMES["tfrt"]
        config = BertConfig(vocab_size=128, hidden_size=12, num_hidden_layers=1)
        Trainer(
            BertForSequenceClassification(config),
            TrainingArguments("records", num_train_epochs=1),
            train_dataset=tfrt.Records(NAMES["texts"], transform=NAMES["model_inputs"]),
            data_collator=tfrt.collate,
        ).train()

    call, BertEmbeddings.__call__ = BertEmbeddings.__call__, call_with_positional_ids
    TrainingArguments.__init__ = partialmethod(TrainingArguments.__init__, use_cpu=True)
    check_resuming(("Tokens", 0), ("Hugging Face Trainer", 0))
    check_records(with_records)


def datasets():
    from datasets.distributed import split_dataset_by_node

    def plain(rows):
        return sorted((row["label"], [*row["tokens"]]) for row in rows)

    write_numbered_records()
    run_recipe("Hugging Face datasets")
    expected = plain(tfr.read(NAMES["paths"], NAMES["schema"]))
    assert len(expected) == RECORDS
    assert plain(NAMES["in_memory"]) == expected
    assert plain(tfr.read("shuffled", NAMES["schema"])) == expected
    ranks = [[*split_dataset_by_node(NAMES["streamed"], rank, 2)] for rank in range(2)]
    assert (len(ranks[0]), plain(ranks[0] + ranks[1])) == (51, expected)


def grain():
    def numbers(batches):
        return [n for batch in batches for n in batch["image"][:, 16, 16, 0].tolist()]

    run_recipe("JAX with Grain")
    assert (NAMES["weights"] > 0.3).all()
    loader = NAMES["loader"]
    seen = numbers(loader)
    assert sorted(seen[:128]) == sorted(seen[128:]) == [*range(128)]
    assert seen[:128] != seen[128:]

    interrupted, resumed = iter(loader), iter(loader)
    next(interrupted)
    resumed.set_state(interrupted.get_state())
    assert numbers(resumed) == seen[16:]

    two_workers = NAMES["grain"].MultiprocessingOptions(num_workers=2)
    assert numbers(loader.mp_prefetch(two_workers)) == seen


if __name__ == "__main__":
    run_recipe("Training")
    globals()[sys.argv[1]]()
