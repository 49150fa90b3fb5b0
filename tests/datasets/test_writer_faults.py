"""Whatever happens to a writer, the old file survives."""

import gc
import os
import signal
import stat
import subprocess
import sys
import textwrap

import pytest

import tfrecord_lite as tfr
from tests.marks import needs_fork, needs_resource_limits, needs_signals, needs_symlinks

# Windows has no SIGKILL. It ends a process at once on any signal, with that number as its status.
KILL = getattr(signal, "SIGKILL", signal.SIGTERM).name
PRELUDE = "import os, signal, sys, tfrecord_lite as tfr\npath = sys.argv[1]\n"


@pytest.fixture
def path(tmp_path):
    tfr.write(tmp_path / "data", [b"earlier"])
    return tmp_path / "data"


def earlier_files(path, options):
    """The old dataset, in the form that a writer with these options may replace."""
    path.unlink()
    return tfr.write(path, [b"earlier"], shards=2 if "shards" in options else None)


def start(path, code):
    command = [sys.executable, "-c", PRELUDE + code, path]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.fixture
def run(python):
    def printed_and_status(path, code):
        result = python("-c", PRELUDE + textwrap.dedent(code), path)
        return result.stdout + result.stderr, result.returncode

    return printed_and_status


@pytest.mark.parametrize("options", ["", "append=True", "shards=2"])
def test_killed(path, options, run):
    old = earlier_files(path, options)
    _, status = run(
        path,
        f"""
        with tfr.Writer(path, {options}) as writer:
            for _ in range(3000):
                writer.write(bytes(1000))
            os.kill(os.getpid(), signal.{KILL})
        """,
    )
    assert status == (signal.SIGTERM if sys.platform == "win32" else -signal.SIGKILL)
    assert list(tfr.read_records(path.parent)) == list(tfr.read_records(old)) == [b"earlier"]


@pytest.mark.parametrize(
    ("options", "size"),
    [("", 5000), ("", 3_000_000), ("shards=2", 5000), ("append=True", 5000), ("append=True", 970)],
)
@needs_resource_limits
def test_no_room_on_the_disk(path, options, size, run):
    old = earlier_files(path, options)
    printed, _ = run(
        path,
        f"""
        import resource
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        sys.tracebacklimit = 0  # The limit also holds for what is printed.
        tfr.write(path, [bytes({size})], {options})
        """,
    )
    assert "OSError" in printed
    assert sorted(map(str, path.parent.iterdir())) == old
    assert list(tfr.read_records(old)) == [b"earlier"]


def test_a_writer_whose_disk_failed_cannot_be_closed_as_if_complete(path):
    writer = tfr.Writer(path)
    [partial] = path.parent.glob(".*.partial")
    partial.unlink()
    with pytest.raises(OSError):
        writer.write(bytes(1 << 20))
    with pytest.raises(ValueError, match="discarded"):
        writer.close()
    assert list(tfr.read_records(path)) == [b"earlier"]


def test_a_failed_rename_puts_the_earlier_shards_back(tmp_path, monkeypatch):
    tfr.write(tmp_path / "a", [b"1", b"2", b"3"], shards=3)
    replace = os.replace

    def fail_at_the_last(source, target):
        if source.endswith(".partial") and target.endswith("00002-of-00003"):
            raise OSError("the disk has gone")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_at_the_last)
    with pytest.raises(OSError, match="gone"):
        tfr.write(tmp_path / "a", [b"new"] * 3, shards=3)
    assert list(tfr.read_records(tmp_path)) == [b"1", b"2", b"3"]
    assert len(os.listdir(tmp_path)) == 3


def signal_during_renames(run, path, name, write):
    """Runs `write` in a process that gets a signal before each rename after two files."""
    return run(
        path,
        f"""
        replace, calls = os.replace, []
        def replace_after_signal(source, target):
            if len(calls) >= 2:
                os.kill(os.getpid(), signal.{name})
            if source.endswith(".partial"):
                calls.append(source)
            replace(source, target)
        os.replace = replace_after_signal
        {write}
        """,
    )[1]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
@needs_signals
def test_a_signal_waits_until_all_shards_are_renamed(tmp_path, name, run):
    tfr.write(tmp_path / "a", [b"old"] * 5, shards=5)
    handler = "signal.default_int_handler" if name == "SIGINT" else "signal.SIG_DFL"
    write = f"signal.signal(signal.{name}, {handler}); tfr.write(path, [b'new'] * 5, shards=5)"
    assert signal_during_renames(run, tmp_path / "a", name, write) == -getattr(signal, name)
    assert list(tfr.read_records(tmp_path)) == [b"new"] * 5
    assert len(os.listdir(tmp_path)) == 5


def test_signal_handlers_are_restored(tmp_path):
    before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    tfr.write(tmp_path / "a", [], shards=2)
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before


def test_a_kill_between_renames_is_noticed_under_every_name(tmp_path, monkeypatch, cli, run):
    monkeypatch.chdir(tmp_path)
    os.makedirs("top/d")
    paths = tfr.write("top/d/a", [b"old"] * 5, shards=5)
    tfr.write("top/d/other", [b"other"])
    signal_during_renames(run, "top/d/a", KILL, "tfr.write(path, [b'new'] * 5, shards=5)")
    sources = ["top", "top/d", "top/d/a@5", "top/*/a-*", paths, paths[4]]
    if sys.platform != "win32":
        os.symlink(paths[0], "link")
        sources.append("link")
    for source in [*sources, (tmp_path / "top").as_uri()]:
        for reader in (tfr.read_records, tfr.Dataset):
            with pytest.raises(tfr.CorruptRecordError, match="unfinished write"):
                reader(source)
        [error] = tfr.verify(source).errors
    printed = cli("verify", "top", status=1).stdout
    assert "run it again" in printed
    assert "repair" not in printed
    with pytest.raises(tfr.CorruptRecordError, match="unfinished write"):
        tfr.repair("top", "out")
    assert tfr.count("top/d/other") == 1

    os.remove(str(error).rpartition("delete ")[2])
    assert list(tfr.read_records(paths)) == [b"new"] * 2 + [b"old"] * 3


@pytest.mark.parametrize("layout", [{"shards": 5}, {"max_shard_bytes": 1}])
def test_a_killed_first_write_is_noticed_and_can_be_run_again(tmp_path, layout, run):
    signal_during_renames(run, tmp_path / "a", KILL, f"tfr.write(path, [b''] * 5, **{layout})")
    for source in (tmp_path, tmp_path / "a@5", tmp_path / "a*"):
        [error] = tfr.verify(source).errors
        assert "unfinished write" in error.reason
    tfr.write(tmp_path / "a", [b""] * 5, **layout)
    assert tfr.count(tmp_path) == 5


def test_a_kill_between_splits_is_noticed_until_each_is_written_again(path, run):
    write = "tfr.copy([path] * 3, path + '-{split}', splits='a=1/3,b=1/3,c=1/3')"
    signal_during_renames(run, path, KILL, write)
    tfr.write(f"{path}-a", [b"new"])
    assert [tfr.verify(f"{path}-{split}").ok for split in "ab"] == [True, False]
    with pytest.raises(tfr.CorruptRecordError, match="unfinished write"):
        tfr.Writer(f"{path}-b", append=True)


def test_renames_that_cannot_be_undone_stay_marked_and_keep_the_old_files(tmp_path, monkeypatch):
    tfr.write(tmp_path / "a", [b"old"] * 3, shards=3)
    replace = os.replace

    def fail_after_the_first(source, target):
        is_first = source.endswith(".partial") and target.endswith("00000-of-00003")
        if not (is_first or target.endswith(".earlier")):
            raise OSError("the disk has gone")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_after_the_first)
    with pytest.raises(OSError, match="could not be undone"):
        tfr.write(tmp_path / "a", [b"new"] * 3, shards=3)
    assert not tfr.verify(tmp_path).ok
    assert list(tfr.read_records(tmp_path.glob(".a-00000*.earlier"))) == [b"old"]


def test_never_closed(path):
    writer = tfr.Writer(path)
    writer.write(b"new")
    [partial] = path.parent.glob(".*.partial")
    with pytest.warns(UserWarning, match=partial.name):
        del writer
        gc.collect()
    with pytest.raises(tfr.CorruptRecordError, match="never closed"):
        tfr.read_records(path)
    assert b"earlier" in path.read_bytes()
    assert list(tfr.read_records(partial)) == [b"new"]


def test_never_closed_at_exit(path, run):
    printed, _ = run(path, "writer = tfr.Writer(path); writer.write(b'new')")
    [partial] = path.parent.glob(".*.partial")
    assert partial.name in printed
    with pytest.raises(tfr.CorruptRecordError, match="never closed") as refusal:
        tfr.read_records(path)
    os.remove(str(refusal.value).rpartition("delete ")[2])
    assert list(tfr.read_records([path, partial])) == [b"earlier", b"new"]


@pytest.mark.parametrize("child", ["sys.exit()", "writer.close(); sys.exit()", "writer.write(b'')"])
@needs_fork
def test_a_forked_child_neither_publishes_nor_discards(path, child, run):
    printed, status = run(
        path,
        f"""
        with tfr.Writer(path) as writer:
            writer.write(b"before")
            if os.fork() == 0:
                {child}
            os.wait()
            assert list(tfr.read_records(path)) == [b"earlier"]
            writer.write(b"after")
        """,
    )
    assert status == 0, printed
    assert ("belongs to the parent process" in printed) == ("write(" in child)
    assert list(tfr.read_records(path)) == [b"before", b"after"]


@pytest.mark.parametrize("append", [False, True])
def test_processes_that_write_to_one_path_never_mix(path, append):
    code = f"tfr.write(path, [b'%d' % os.getpid() * 200] * 2000, append={append})"
    processes = [start(path, code) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == [""] * 3
    records = list(tfr.read_records(path))
    assert (len(records), len(set(records))) == ((6001, 4) if append else (2000, 1))


def test_the_data_is_synced_before_the_rename(path, monkeypatch):
    synced, fsync, replace = set(), os.fsync, os.replace

    def note_sync(descriptor):
        fsync(descriptor)
        synced.add((os.fstat(descriptor).st_ino, os.fstat(descriptor).st_size))

    def checked_replace(source, target):
        assert (os.stat(source).st_ino, 19) in synced
        replace(source, target)

    monkeypatch.setattr(os, "fsync", note_sync)
    monkeypatch.setattr(os, "replace", checked_replace)
    tfr.write(path, [b"new"])
    assert list(tfr.read_records(path)) == [b"new"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs permission bits")
def test_permissions_are_ordinary_and_those_of_an_earlier_file_are_kept(path):
    (path.parent / "ordinary").touch()
    assert path.stat().st_mode == (path.parent / "ordinary").stat().st_mode
    path.chmod(0o640)
    tfr.write(path, [b"new"])
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@needs_symlinks
def test_a_link_is_written_through(path):
    (path.parent / "link").symlink_to(path)
    tfr.write(path.parent / "link", [b"new"])
    assert list(tfr.read_records(path)) == [b"new"]


@pytest.mark.extras
def test_shards_behind_a_url_are_marked_while_they_are_replaced(tmp_path, monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem

    folder = f"memory://{tmp_path.name}"
    paths = tfr.write(f"{folder}/a", [b"old"] * 2, shards=2)
    sources = [folder, f"{folder}/a@2", f"{folder}/a*", paths, paths[1]]
    copy_file, results = MemoryFileSystem.cp_file, set()

    def copy_and_verify(*arguments, **options):
        copy_file(*arguments, **options)
        results.update(tfr.verify(source).ok for source in sources)

    monkeypatch.setattr(MemoryFileSystem, "cp_file", copy_and_verify)
    tfr.write(f"{folder}/a", [b"new"] * 2, shards=2)
    assert results == {False}
    assert all(map(tfr.verify, sources))


@pytest.mark.extras
def test_shards_are_readable_after_a_write_without_permission_to_delete(tmp_path, monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem

    def refuse(*_):
        raise PermissionError("deleting is not allowed")

    monkeypatch.setattr(MemoryFileSystem, "rm_file", refuse)
    assert tfr.count(tfr.write(f"memory://{tmp_path.name}/a", [b""] * 2, shards=2)) == 2


@pytest.mark.parametrize("records", [12, 60], ids=["at close", "at a later write"])
@needs_resource_limits
def test_a_write_that_fails_in_the_background_is_reported(path, records, run):
    printed, _ = run(
        path,
        f"""
        import resource, threading
        from tfrecord_lite import _threads
        _threads.usable_cores = lambda: 2
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, hard))
        with tfr.Writer(path) as writer:
            for _ in range(12):
                writer.write(bytes(90_000))
            for thread in set(threading.enumerate()) - {{threading.main_thread()}}:
                thread.join()
            # The disk has room again, so only the background write fails.
            resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
            for _ in range({records} - 12):
                writer.write(bytes(90_000))
        """,
    )
    assert "OSError" in printed
    assert os.listdir(path.parent) == ["data"]
    assert list(tfr.read_records(path)) == [b"earlier"]
