"""Runs the recipes of docs/frameworks.md, and other scenarios: `python frameworks.py NAME`.

The frameworks keep global state, so each scenario gets a process of its own. Ranks are forked
after the slow imports, and meet through a file.
"""

import os
import re
import sys
import warnings
from pathlib import Path

import tfrecord_lite as tfr

PAGE = (Path(__file__).parents[2] / "docs" / "frameworks.md").read_text(encoding="utf-8")
RECORDS = 128
EVERY_RECORD = [*range(RECORDS)]
NAMES = {"__name__": "__main__"}


def run_recipe(heading):
    section = PAGE[PAGE.index(f"# {heading}\n") :]
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], NAMES)


def on_two_ranks(function):
    import torch

    def run(rank):
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
        os.environ.update(LOCAL_WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
        rendezvous = Path("rendezvous").resolve().as_uri()
        torch.distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=2)
        function()
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()

    torch.multiprocessing.start_processes(run, nprocs=2, start_method="fork")


def from_both_ranks(value):
    import torch

    values = [None, None]
    torch.distributed.all_gather_object(values, value)
    return values


def check_two_epochs(seen):
    """`seen` is this rank's records. Each epoch must have every record once, in a new order."""
    half = RECORDS // 2
    first, second = from_both_ranks(seen)
    assert len(first) == len(second) == 2 * half
    assert sorted(first[:half] + second[:half]) == EVERY_RECORD
    assert sorted(first[half:] + second[half:]) == EVERY_RECORD
    assert first[:half] != first[half:]


def check_recipe(heading):
    from tfrecord_lite.interop import torch as tfrt

    seen, fetch = [], tfrt.Records.__getitems__

    def fetch_and_log(records, positions):
        seen.extend(positions)
        return fetch(records, positions)

    tfrt.Records.__getitems__ = fetch_and_log
    run_recipe(heading)
    check_two_epochs(seen)


def numbered():
    return tfr.Dataset("numbered", {"id": int})


def lightning():
    import lightning
    from torch.utils.data import DataLoader

    from tfrecord_lite.interop import torch as tfrt

    def rank():
        check_recipe("Lightning")
        seen = []

        class WithBatches(NAMES["Classifier"]):
            def train_dataloader(self):
                batches = tfrt.Batches(numbered().shuffle(0), 16)
                batches.set_epoch(self.current_epoch)
                return DataLoader(batches, batch_size=None, num_workers=1)

            def training_step(self, batch):
                seen.extend(batch["id"].tolist())
                return self.layer(batch["id"].float().reshape(-1, 2)).mean()

        options = {"max_epochs": 2, "devices": 2, "strategy": "ddp"}
        lightning.Trainer(reload_dataloaders_every_n_epochs=1, **options).fit(WithBatches())
        check_two_epochs(seen)

    on_two_ranks(rank)


def accelerate():
    from accelerate import Accelerator, DataLoaderConfiguration
    from torch.utils.data import DataLoader

    from tfrecord_lite.interop import torch as tfrt

    def prepared(dataset, dispatch=None, **options):
        config = DataLoaderConfiguration(dispatch_batches=dispatch)
        return Accelerator(dataloader_config=config).prepare(DataLoader(dataset, **options))

    def two_epochs(loader):
        return [n for _ in range(2) for batch in loader for n in batch["id"].tolist()]

    def rank():
        check_recipe("Accelerate")
        batches = tfrt.Batches(numbered().shuffle(0), 16)
        for context in (None, "fork", "spawn"):
            workers = {"num_workers": 1, "persistent_workers": True} if context else {}
            loader = prepared(batches, batch_size=None, multiprocessing_context=context, **workers)
            assert len(loader) == 4
            check_two_epochs(two_epochs(loader))
        for dispatch in (True, False):
            stream = tfrt.Stream("numbered", {"id": int}, shuffle=tfr.Shuffle(0))
            options = {"batch_size": 16, "num_workers": 2, "multiprocessing_context": "fork"}
            check_two_epochs(two_epochs(prepared(stream, dispatch, **options)))

        # Where the steps do not divide evenly, Accelerate repeats records but loses none.
        for records in (101, 70, 33):
            seen = two_epochs(prepared(tfrt.Batches(numbered()[:records], 16), batch_size=None))
            assert set().union(*from_both_ranks(seen)) == set(range(records)), records

        # Outside `prepare`, it still shards by itself.
        assert len(batches) == len(list(batches)) == 4
        own = tfrt.Batches(numbered(), 16, shard=(int(os.environ["RANK"]), 2))
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            list(prepared(own, batch_size=None))
        assert from_both_ranks(any("records are lost" in str(w.message) for w in warned))[0]

    on_two_ranks(rank)


def torchdata():
    from torch.utils.data import DistributedSampler
    from torchdata.stateful_dataloader import StatefulDataLoader

    from tfrecord_lite.interop import torch as tfrt

    def with_records():
        records = tfrt.Records(numbered())
        sampler = DistributedSampler(records)
        return StatefulDataLoader(records, 16, sampler=sampler, collate_fn=tfrt.collate), sampler

    def with_batches():
        batches = tfrt.Batches(numbered().shuffle(0), 16)
        return StatefulDataLoader(batches, None), batches

    def rank():
        for make in (with_records, with_batches):
            seen, state = [], None
            # The job restarts after every step.
            for epoch, step in [(epoch, step) for epoch in range(2) for step in range(4)]:
                loader, with_epoch = make()
                with_epoch.set_epoch(epoch)
                if step:
                    loader.load_state_dict(state)
                seen += next(iter(loader))["id"].tolist()
                state = loader.state_dict()
            check_two_epochs(seen)

    on_two_ranks(rank)
    run_recipe("torchdata")


def trainer():
    from functools import partialmethod

    from transformers import BertForSequenceClassification, Trainer, TrainingArguments  # noqa: F401

    TrainingArguments.__init__ = partialmethod(TrainingArguments.__init__, use_cpu=True)
    on_two_ranks(lambda: check_recipe("Hugging Face Trainer"))


def datasets():
    from datasets.distributed import split_dataset_by_node

    def plain(rows):
        return sorted((row["label"], [*row["point"]], [*row["tokens"]]) for row in rows)

    run_recipe("Hugging Face datasets")
    expected = plain(tfr.read(NAMES["paths"], NAMES["schema"]))
    assert len(expected) == RECORDS
    assert plain(NAMES["in_memory"]) == expected
    assert plain(tfr.read("shuffled.tfrecord", NAMES["schema"])) == expected
    ranks = [[*split_dataset_by_node(NAMES["streamed"], rank, 2)] for rank in range(2)]
    assert (len(ranks[0]), plain(ranks[0] + ranks[1])) == (RECORDS // 2, expected)


def grain():
    def numbers(batches):
        return [round(x * RECORDS) for batch in batches for x in batch["point"][:, 0].tolist()]

    run_recipe("JAX with Grain")
    assert (NAMES["weights"] > 0.3).all()
    seen = numbers(NAMES["batches"])
    assert sorted(seen[:RECORDS]) == sorted(seen[RECORDS:]) == EVERY_RECORD
    assert seen[:RECORDS] != seen[RECORDS:]

    interrupted, resumed = iter(NAMES["batches"]), iter(NAMES["batches"])
    next(interrupted)
    resumed.set_state(interrupted.get_state())
    assert numbers(resumed) == seen[16:]

    two_workers = NAMES["grain"].MultiprocessingOptions(num_workers=2)
    assert numbers(NAMES["batches"].mp_prefetch(two_workers)) == seen


if __name__ == "__main__":
    run_recipe("Training frameworks")
    tfr.write("numbered", ({"id": n} for n in EVERY_RECORD))
    globals()[sys.argv[1]]()
