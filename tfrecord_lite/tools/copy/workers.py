"""Running a job on blocks of records, in a pool of processes."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import Any, TypeAlias

from tfrecord_lite._threads import start_thread
from tfrecord_lite.framing.blocks import Block

# Takes a block, and a function to call with each row before it works on that row.
Job: TypeAlias = Callable[[Block, Callable[[int], None]], Any]

_BLOCKS_PER_WORKER = 4
_IMPORTABLE = (
    "Define the function at the top level of a module, and bind its other arguments with "
    "functools.partial. Or use workers=0."
)
# Set in each worker process.
_worker: _Worker


def pickled(job: Job) -> bytes:
    """Forked workers could do without this, but then a program would not run on every system."""
    try:
        return pickle.dumps(job)
    except Exception as error:
        raise TypeError(
            f"map= cannot be sent to worker processes, because it cannot be pickled ({error}). "
            f"{_IMPORTABLE}"
        ) from None


class _Status:
    """Shared memory. Each block in progress has a slot, with its worker's id and current row."""

    def __init__(self, slots: int) -> None:
        self.pids = multiprocessing.RawArray("q", slots)
        self.rows = multiprocessing.RawArray("q", slots)
        self.is_stopped = multiprocessing.RawValue("b", False)


class Workers:
    """Processes that run a `pickled` job. They end with the `with` block."""

    def __init__(self, job: bytes, count: int) -> None:
        self._slots = count * _BLOCKS_PER_WORKER
        self._status = _Status(self._slots)
        self._pending: deque[tuple[int, Block, Future[Any]]] = deque()
        self._pool = ProcessPoolExecutor(count, initializer=_start, initargs=(job, self._status))
        # The pool has no public way to stop a worker, or to tell which one died.
        internals: Any = self._pool
        self._processes = internals._processes
        if sys.version_info < (3, 11, 5):
            # Or the pool waits forever to send a block to a dead worker.
            internals._call_queue.cancel_join_thread()

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self._status.is_stopped.value = True
        # Only those inside the job: the pool would wait forever for the rest of a result.
        for pid in self._status.pids[:]:
            if pid:
                self._processes[pid].kill()
        self._pool.shutdown()

    def map(self, blocks: Iterable[Block]) -> Iterator[Any]:
        """The job's result for each block, in order."""
        try:
            # This forks the workers before reading starts any thread.
            self._pool.submit(_load).result()
        except (BrokenProcessPool, BrokenPipeError):
            raise RuntimeError(
                "the worker processes could not start. A script must be a file, and call copy "
                'under `if __name__ == "__main__":`. Or use workers=0.'
            ) from None
        try:
            for number, block in enumerate(blocks):
                # A slice of a block would be sent with the whole buffer.
                own = block.compacted()
                slot = number % self._slots
                self._pending.append((slot, own, self._pool.submit(_run, slot, own)))
                if len(self._pending) == self._slots:
                    yield self._next_result()
            while self._pending:
                yield self._next_result()
        except BrokenProcessPool:
            self._pool.shutdown()
            raise RuntimeError(self._death()) from None

    def _next_result(self) -> Any:
        result = self._pending[0][2].result()
        self._pending.popleft()
        return result

    def _death(self) -> str:
        busy = [
            (self._processes[pid].exitcode, block[row : row + 1])
            for slot, block, _ in self._pending
            if (pid := self._status.pids[slot]) and (row := self._status.rows[slot]) >= 0
        ]
        # The pool ends the other workers with SIGTERM.
        codes = {process.exitcode for process in self._processes.values()}
        code = next(iter(codes - {-signal.SIGTERM, 0, None}), None) or -signal.SIGTERM
        places = [one.location(0) for own, one in busy if own == code]
        cause = f"signal {-code}" if code < 0 else f"exit status {code}"
        return (
            f"{' or '.join(places) or 'between two records'}: a worker process of map= died, with "
            f"{cause}. If it ran out of memory, use fewer workers."
        )


class _Worker:
    def __init__(self, job: bytes, status: _Status) -> None:
        self.pickled_job = job
        self.status = status
        self.job: Job | None = None


def _start(job: bytes, status: _Status) -> None:
    global _worker
    _worker = _Worker(job, status)
    # Ctrl-C reaches every process of a terminal. The caller handles it.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    start_thread(_exit_with_parent)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _load() -> None:
    try:
        _worker.job = _worker.job or pickle.loads(_worker.pickled_job)
    except Exception as error:
        raise TypeError(
            f"a worker process cannot import the function of map= ({error}). {_IMPORTABLE}"
        ) from None


def _run(slot: int, block: Block) -> Any:
    status = _worker.status

    def at_row(row: int) -> None:
        status.rows[slot] = row

    _load()
    status.rows[slot], status.pids[slot] = -1, os.getpid()
    try:
        result = _worker.job(block, at_row) if _worker.job and not status.is_stopped.value else None
    finally:
        status.pids[slot] = 0
    return None if status.is_stopped.value else result
