"""Train a small model with DistributedDataParallel: two processes, each with two loader workers.

    python examples/train_distributed.py FOLDER

It writes its own records to FOLDER, and a log of what each rank saw. Needs `pip install torch`.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import tfrecord_lite as tfr
from tfrecord_lite.interop import torch as tfrt

SCHEMA = {"id": int, "point": tfr.FixedLen(float, (2,)), "label": int}
RANKS, WORKERS, EPOCHS, BATCH_SIZE = 2, 2, 3, 32
# The hard case: one rank gets 513 records and the other 512. That would be 17 batches against 16,
# and the first rank would wait for ever for the other's gradients.
RECORDS = 1025


def write_records(folder):
    """Points around three centres, sorted by class as datasets often are."""
    labels = np.arange(RECORDS) * 3 // RECORDS
    centres = np.array([[0, 3], [3, -2], [-3, -2]])
    points = centres[labels] + np.random.default_rng(0).normal(size=(RECORDS, 2))
    with tfr.Writer(folder / "points.tfrecord", SCHEMA, shards=3) as writer:
        writer.write_batch({"id": np.arange(RECORDS), "point": points, "label": labels})
    return writer.paths


def train(rank, paths, folder, rendezvous):
    distributed.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(2, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    # No sampler, and no rank: Batches asks the process group.
    batches = tfrt.Batches(tfr.Dataset(paths, SCHEMA).shuffle(seed=0), BATCH_SIZE)
    loader = DataLoader(batches, batch_size=None, num_workers=WORKERS, persistent_workers=True)

    log = []
    for _ in range(EPOCHS):
        ids, losses = [], []
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch["point"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            ids += batch["id"].tolist()
            losses.append(loss.item())
        log.append({"steps": len(losses), "loss": float(np.mean(losses)), "ids": ids})
    (folder / f"rank-{rank}.json").write_text(json.dumps(log))
    # The other rank may still be taking its last step.
    distributed.barrier()
    distributed.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    paths = write_records(folder)
    with tempfile.TemporaryDirectory() as scratch:
        rendezvous = Path(scratch, "rendezvous").as_uri()
        torch.multiprocessing.spawn(train, (paths, folder, rendezvous), nprocs=RANKS)

    logs = [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(RANKS)]
    for epoch, ranks in enumerate(zip(*logs, strict=True)):
        steps = " and ".join(str(rank["steps"]) for rank in ranks)
        ids = [number for rank in ranks for number in rank["ids"]]
        loss = np.mean([rank["loss"] for rank in ranks])
        seen = f"{len(ids)} records, {len(ids) - len(set(ids))} twice"
        print(f"epoch {epoch}: {steps} steps, {seen}, loss {loss:.2f}")


if __name__ == "__main__":
    main()
