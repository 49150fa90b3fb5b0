"""Batches and Stream: checkpoints, and when an epoch takes effect."""

import json
import shutil
import sys
import time
from itertools import islice

import pytest

import tfrecord_lite as tfr

torch = pytest.importorskip("torch")
tfrt = pytest.importorskip("tfrecord_lite.interop.torch")
pytestmark = [
    pytest.mark.extras,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital"),
    pytest.mark.skipif(sys.platform != "linux", reason="spawning this many workers is slow"),
]

SCHEMA = {"id": int}
KINDS = {
    "Batches": lambda source, size=8, seed=1, **options: tfrt.Batches(
        tfr.Dataset(source, SCHEMA).shuffle(seed), size, **options
    ),
    "Stream": lambda source, size=8, seed=1, **options: tfrt.Stream(
        source, SCHEMA, batch_size=size, shuffle=tfr.Shuffle(seed), **options
    ),
}
each_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


@pytest.fixture
def folder(tmp_path):
    """Unequal files, so that a stream's workers run out at different times."""
    (tmp_path / "data").mkdir()
    for part, numbers in enumerate([range(12), range(12, 50)]):
        tfr.write(tmp_path / "data" / f"part-{part}", ({"id": n} for n in numbers))
    return tmp_path / "data"


def loader(dataset, workers, kind=torch.utils.data.DataLoader, persistent=False):
    options = {"multiprocessing_context": "fork", "persistent_workers": persistent}
    return kind(dataset, batch_size=None, num_workers=workers, **(options if workers else {}))


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def epoch_of(dataset, epoch, workers=0):
    dataset.set_epoch(epoch)
    return ids(loader(dataset, workers))


@each_kind
def test_a_state_resumes_at_every_step_and_for_one_pass_only(folder, make):
    whole = epoch_of(make(folder), 3)
    for done in range(len(whole) + 1):
        interrupted, resumed = make(folder), make(folder)
        interrupted.set_epoch(3)
        assert ids(islice(interrupted, done)) == whole[:done]
        resumed.load_state_dict(json.loads(json.dumps(interrupted.state_dict())))
        assert resumed.state_dict() == interrupted.state_dict()
        assert ids(resumed) == whole[done:]
        assert ids(resumed) == epoch_of(make(folder), 4)


@each_kind
def test_only_another_epoch_discards_a_loaded_state(folder, make):
    dataset = make(folder)
    whole = epoch_of(dataset, 3)
    state = dataset.state_dict(steps_done=2)
    dataset.load_state_dict(state)
    assert epoch_of(dataset, 3) == whole[2:]
    dataset.load_state_dict(state)
    assert epoch_of(dataset, 4) == epoch_of(make(folder), 4)


@each_kind
def test_a_state_saved_between_epochs_starts_the_next_one(folder, make):
    dataset, resumed = make(folder), make(folder)
    next(iter(dataset))
    dataset.set_epoch(1)
    resumed.load_state_dict(dataset.state_dict())
    assert ids(resumed) == ids(dataset)


@each_kind
@pytest.mark.parametrize("persistent", [False, True])
def test_with_workers_the_loop_gives_the_steps(folder, make, persistent):
    dataset, resumed = make(folder), make(folder)
    whole = epoch_of(dataset, 3, workers=2)
    with pytest.raises(ValueError, match="steps_done="):
        dataset.state_dict()
    batches = loader(resumed, 2, persistent=persistent)
    for done in (1, 5):
        resumed.load_state_dict(dataset.state_dict(steps_done=done))
        assert ids(batches) == whole[done:]
        assert ids(batches) == epoch_of(make(folder), 4, workers=2)


@each_kind
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
@pytest.mark.newest
def test_a_stateful_data_loader_resumes_in_the_saved_epoch(folder, make, workers, persistent):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def new():
        dataset = make(folder)
        return dataset, loader(dataset, workers, StatefulDataLoader, persistent)

    dataset, batches = new()
    dataset.set_epoch(3)
    steps = [(batch["id"].tolist(), batches.state_dict()) for batch in batches]
    whole, finished = [numbers for numbers, _ in steps], batches.state_dict()
    following = epoch_of(make(folder), 4, workers)
    for done in (1, 4, len(whole) - 1):
        dataset, batches = new()
        batches.load_state_dict(steps[done - 1][1])
        assert ids(islice(batches, 1)) == whole[done : done + 1]
        # A second interruption, in the resumed pass.
        state = batches.state_dict()
        dataset, batches = new()
        batches.load_state_dict(state)
        assert ids(batches) == whole[done + 1 :]
    dataset.set_epoch(4)
    assert ids(batches) == following

    dataset, batches = new()
    batches.load_state_dict(finished)
    dataset.set_epoch(4)
    assert ids(batches) == following


@each_kind
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"seed": 2}, "seed=1|shuffle="),
        ({"drop_last": True}, "drop_last=False"),
    ],
)
def test_a_state_from_other_settings_is_refused(folder, make, options, words):
    with pytest.raises(ValueError, match=words):
        make(folder, **options).load_state_dict(make(folder).state_dict())
    with pytest.raises(ValueError, match="expected the result of"):
        make(folder).load_state_dict({"epoch": 1})


@each_kind
def test_a_state_survives_a_move_but_not_other_files(folder, make):
    state = make(folder).state_dict(steps_done=2)
    moved = shutil.copytree(folder, folder.with_name("moved"))
    dataset = make(moved)
    dataset.load_state_dict(state)
    assert ids(dataset) == ids(make(folder))[2:]
    tfr.write(moved / "part-0", ({"id": n} for n in range(50, 62)))
    with pytest.raises(ValueError, match="files="):
        make(moved).load_state_dict(state)


def test_a_state_from_another_view_is_refused(folder):
    first, second = tfr.Dataset(folder, SCHEMA).split([0.5, 0.5])
    with pytest.raises(ValueError, match="records="):
        tfrt.Batches(first, 8).load_state_dict(tfrt.Batches(second, 8).state_dict())


def test_only_a_stream_needs_the_same_number_of_workers(folder):
    batches, stream = (make(folder) for make in KINDS.values())
    whole = epoch_of(batches, 0)
    for dataset in (batches, stream):
        list(islice(dataset, 2))
        dataset.load_state_dict(dataset.state_dict())
    assert ids(loader(batches, 2)) == whole[2:]
    with pytest.raises(ValueError, match="num_workers"):
        list(loader(stream, 2))


def test_batches_do_not_read_the_earlier_records_again(folder):
    batches = tfrt.Batches(tfr.Dataset(folder, SCHEMA), 8)
    batches.load_state_dict(batches.state_dict(steps_done=2))
    (folder / "part-0").unlink()
    assert ids(batches)[0] == [*range(16, 24)]


@each_kind
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_set_epoch_does_not_change_a_running_pass(folder, make, workers, persistent):
    expected = [epoch_of(make(folder), epoch, workers) for epoch in range(3)]
    dataset = make(folder)
    batches = loader(dataset, workers, persistent=persistent)
    dataset.set_epoch(0)
    for epoch in range(3):
        running = iter(batches)
        dataset.set_epoch(epoch + 1)
        assert ids(next(running) for _ in expected[epoch]) == expected[epoch]


@each_kind
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_each_pass_is_the_next_epoch_until_set_epoch(folder, make, workers, persistent):
    expected = [epoch_of(make(folder), epoch, workers) for epoch in range(3)]
    dataset = make(folder)
    batches = loader(dataset, workers, persistent=persistent)
    assert ids(islice(batches, 2)) == expected[0][:2]
    assert [ids(batches), ids(batches)] == expected[1:]
    dataset.set_epoch(1)
    assert ids(batches) == ids(batches) == expected[1]


@each_kind
def test_a_state_saved_after_a_whole_pass_starts_the_next_epoch(folder, make):
    dataset, resumed = make(folder), make(folder)
    ids(dataset)
    resumed.load_state_dict(dataset.state_dict())
    assert ids(resumed) == epoch_of(make(folder), 1)


def test_workers_agree_on_the_epoch_however_late_they_begin(folder):
    class Late(tfrt.Batches):
        def __iter__(self):
            time.sleep(0.2 * torch.utils.data.get_worker_info().id)
            return super().__iter__()

    view = tfr.Dataset(folder, SCHEMA).shuffle(1)
    dataset = Late(view, 8)
    batches = loader(dataset, 2, persistent=True)
    for epoch in range(3):
        running = iter(batches)
        first = next(running)
        dataset.set_epoch(epoch + 1)
        rest = [next(running) for _ in range(6)]
        assert ids([first, *rest]) == epoch_of(tfrt.Batches(view, 8), epoch)


@pytest.mark.parametrize(("options", "words"), [({"size": 4}, "=8"), ({"shard": (0, 2)}, "world")])
def test_a_stream_needs_the_same_batch_size_and_ranks(folder, options, words):
    make = KINDS["Stream"]
    with pytest.raises(ValueError, match=words):
        make(folder, **options).load_state_dict(make(folder).state_dict())


@pytest.mark.parametrize(("world", "size"), [(1, 8), (3, 4), (4, 3), (7, 7)])
def test_batches_finish_the_epoch_with_other_ranks_and_batch_sizes(folder, world, size):
    def run(world, size, state, steps):
        ranks = [KINDS["Batches"](folder, size, shard=(rank, world)) for rank in range(world)]
        for rank in ranks if state else []:
            rank.load_state_dict(state)
        taken = [ids(islice(rank, steps)) for rank in ranks]
        assert len({*map(len, taken)}) == 1
        return [n for rank in taken for batch in rank for n in batch], ranks[0].state_dict()

    for done in range(len(KINDS["Batches"](folder, size, shard=(0, world)))):
        first, state = run(world, size, None, done)
        second, state = run(2, 5, state, 1)
        third = run(1, 3, state, None)[0] if state["epoch"] == 0 else []
        assert sorted(first + second + third) == [*range(50)]


@pytest.mark.newest
@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_data_loader_follows_a_new_batch_size_or_epoch(folder, workers):
    from torchdata.stateful_dataloader import StatefulDataLoader

    make, state, seen = KINDS["Batches"], {}, []
    for size, steps in [(8, 3), (3, 1), (8, 1), (5, None)]:
        batches = loader(make(folder, size), workers, StatefulDataLoader)
        batches.load_state_dict(state)
        seen += [n for batch in ids(islice(batches, steps)) for n in batch]
        state = batches.state_dict() if steps else state
    assert seen == [n for batch in ids(make(folder)) for n in batch]
    assert ids(batches) == epoch_of(make(folder, 5), 1)

    batches.load_state_dict(state)
    batches.dataset.set_epoch(4)
    assert ids(batches) == epoch_of(make(folder, 5), 4)


def add_noise(batch, rng):
    return {"id": batch["id"], "noise": rng.random(1)}


@each_kind
@pytest.mark.parametrize("workers", [0, 2])
def test_augment_differs_by_batch_rank_and_epoch_but_not_after_a_resume(folder, make, workers):
    def noise(dataset):
        return [batch["noise"].item() for batch in loader(dataset, workers)]

    dataset = make(folder, augment=add_noise)
    first, second = noise(dataset), noise(dataset)
    other = noise(make(folder, augment=add_noise, shard=(1, 2)))
    assert len({*first, *second, *other}) == len(first + second + other)
    for done in (1, 5):
        dataset.set_epoch(1, steps_done=done)
        assert noise(dataset) == second[done:]


def test_augment_runs_before_transform_and_alike_with_any_workers(folder):
    options = {"augment": add_noise, "transform": lambda batch: batch["noise"].item()}
    alone, shared = (tfrt.Batches(tfr.Dataset(folder, SCHEMA), 8, **options) for _ in range(2))
    first = list(alone)
    assert first == list(loader(shared, 2)) != list(alone)


@each_kind
@pytest.mark.newest
def test_accelerate_may_prepare_a_loader_on_one_process_only(folder, make, monkeypatch):
    from accelerate import Accelerator

    dataset = make(folder)
    batches = Accelerator(cpu=True).prepare(loader(dataset, 0))
    dataset.set_epoch(3)
    assert ids(batches) == epoch_of(make(folder), 3)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="out of prepare"):
        list(batches)


@pytest.mark.newest
@pytest.mark.parametrize("workers", [0, 2])
# Lightning loads the loader's state if it was saved after a step, and not after an epoch.
@pytest.mark.parametrize("every", [None, 7])
@pytest.mark.filterwarnings("ignore")
def test_lightning_takes_each_epoch_once_across_a_resume(folder, tmp_path, workers, every):
    import lightning
    from torchdata.stateful_dataloader import StatefulDataLoader

    seen = []

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            seen.append(batch["id"].tolist())

        def configure_optimizers(self):
            return torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=0.1)

    make, checkpoint = KINDS["Batches"], None
    for epochs in (2, 4):
        trainer = lightning.Trainer(
            max_epochs=epochs,
            callbacks=lightning.pytorch.callbacks.ModelCheckpoint(every_n_train_steps=every),
            accelerator="cpu",
            logger=False,
            default_root_dir=tmp_path,
        )
        batches = loader(make(folder), workers, StatefulDataLoader)
        trainer.fit(Model(), batches, ckpt_path=checkpoint)
        checkpoint = trainer.checkpoint_callback.best_model_path
    assert seen == [batch for epoch in range(4) for batch in epoch_of(make(folder), epoch)]
