"""Maps that run on threads and keep their order. No other module starts a thread.

Each thread runs in a copy of its starter's context, so that its messages name arguments alike.
"""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from itertools import islice
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Threads start once this item exists. They would not pay off for a small file.
_ITEMS_BEFORE_THREADS = 2
# A forked child keeps its parent's workers alive: freeing them would close shared connections.
_inherited_workers: list[object] = []
_limit: ContextVar[int | None] = ContextVar("limit", default=None)


def usable_cores() -> int:
    """The number of cores that this process may run on."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def available_cores() -> int:
    """The cores that decoding may use. The workers of a `DataLoader` divide them."""
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    worker = get_worker_info() if get_worker_info else None
    cores = usable_cores() // (worker.num_workers if worker else 1)
    limit = _limit.get()
    return max(cores if limit is None else min(cores, limit), 1)


@contextmanager
def limit_cores(limit: int | None) -> Iterator[None]:
    """Cap `available_cores` in this thread. None is no cap."""
    token = _limit.set(limit)
    try:
        yield
    finally:
        _limit.reset(token)


def start_thread(job: Callable[[], object]) -> threading.Thread:
    """Run `job` in the background, on a thread that does not keep the process alive."""
    thread = _new_thread(job)
    thread.start()
    return thread


class BackgroundCall:
    """One call on a thread of its own, or in the caller's if there is no core or thread for it."""

    def __init__(self, job: Callable[[], object]) -> None:
        self._error: BaseException | None = None
        self._thread = None
        if available_cores() > 1:
            # No thread can start while the interpreter exits.
            with suppress(RuntimeError):
                self._thread = start_thread(lambda: self._run(job))
        if self._thread is None:
            job()

    def wait(self) -> None:
        """Return when the call has ended, or raise its error."""
        # The garbage collector may run a finalizer, which waits, on the call's own thread.
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()
        if self._error:
            raise self._error

    def _run(self, job: Callable[[], object]) -> None:
        try:
            job()
        except BaseException as error:
            self._error = error


def _new_thread(job: Callable[[], object]) -> threading.Thread:
    run = copy_context().run
    return threading.Thread(target=run, args=[job], name="tfrecord_lite", daemon=True)


def prefetch_map(
    make_items: Callable[[], Iterator[Item]], work: Callable[[Item], Result], *, threads: int
) -> Iterator[Result]:
    """`map(work, make_items())`, computed a few items ahead of the consumer.

    It uses up to `threads` threads, which end with the iterator.

    Threads do not survive a fork, so a forked child calls `make_items` again and skips the items
    that were already delivered. Unless `threads` is 0, each call must give the same items.
    """
    if threads == 0:
        yield from map(work, make_items())
        return
    threads = min(threads, usable_cores()) if usable_cores() > 1 else 0
    delivered = 0
    while True:
        process = os.getpid()
        workers = _Workers(islice(make_items(), delivered, None), work, threads)
        try:
            while os.getpid() == process:
                try:
                    result = [workers.next()]
                except StopIteration:
                    return
                delivered += 1
                # Holding no reference lets the consumer free a result before the next is made.
                yield result.pop()
        finally:
            if os.getpid() == process:
                workers.stop()
            else:
                _inherited_workers.append(workers)


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], *, threads: int = 16
) -> Iterator[Result]:
    """`map(function, items)` with all calls submitted at once, for calls that mostly wait.

    When the iterator ends, for any reason, no call is still running.
    """
    items = list(items)
    if len(items) < 2 or threads < 2:
        yield from map(function, items)
        return
    # Importing `concurrent.futures` for this would load `logging` into every program.
    slots: list[SimpleQueue[tuple[Any, BaseException | None]]] = [SimpleQueue() for _ in items]
    waiting = deque(zip(items, slots, strict=True))

    def run() -> None:
        while True:
            try:
                item, slot = waiting.popleft()
            except IndexError:
                return
            try:
                slot.put((function(item), None))
            except BaseException as error:
                slot.put((None, error))

    started = []
    try:
        for _ in range(min(threads, len(items))):
            started.append(start_thread(run))
        for slot in slots:
            result, error = slot.get()
            if error is not None:
                raise error
            yield result
    finally:
        waiting.clear()
        _join(started)


def _join(threads: list[threading.Thread]) -> bool:
    """Wait for the threads to end, if that is possible here."""
    # The garbage collector may end an iterator on one of its own threads, or at exit.
    if sys.is_finalizing() or threading.current_thread() in threads:
        return False
    for thread in threads:
        if thread.is_alive():
            thread.join()
    return True


class _Workers(Generic[Item, Result]):
    """The threads of `prefetch_map`. Each takes an item and queues a slot for its result."""

    def __init__(self, items: Iterator[Item], work: Callable[[Item], Result], threads: int) -> None:
        self._items = items
        self._work = work
        self._threads = [_new_thread(self._run) for _ in range(threads)]
        self._calls = 0
        self._is_stopped = False
        self._items_lock = threading.Lock()
        # Limits the results that are being computed or are waiting, and so the memory.
        self._free_slots = threading.Semaphore(threads + 1)
        self._slots: SimpleQueue[SimpleQueue[tuple[Any, BaseException | None]]] = SimpleQueue()

    def next(self) -> Result:
        self._calls += 1
        if self._calls <= _ITEMS_BEFORE_THREADS or not self._threads:
            item = [next(self._items)]
            if self._calls == _ITEMS_BEFORE_THREADS:
                for thread in self._threads:
                    thread.start()
            return self._work(item.pop())
        result: Result
        result, error = self._slots.get().get()
        if error is not None:
            raise error
        self._free_slots.release()
        return result

    def stop(self) -> None:
        self._is_stopped = True
        self._free_slots.release(len(self._threads) + 1)
        if _join(self._threads):
            self._items = iter(())

    def _run(self) -> None:
        while self._free_slots.acquire() and self._fill_next_slot():
            pass

    def _fill_next_slot(self) -> bool:
        slot: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        try:
            with self._items_lock:
                if self._is_stopped:
                    return False
                self._slots.put(slot)
                item = next(self._items)
            slot.put((self._work(item), None))
        except BaseException as error:
            slot.put((None, error))
            return False
        return True
