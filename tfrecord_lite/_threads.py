"""Working ahead of the consumer on threads, without changing the order."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# A small file is over before a thread would pay off.
_ITEMS_BEFORE_THREADS = 2


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def prefetch_map(
    make_items: Callable[[], Iterator[Item]], work: Callable[[Item], Result], *, threads: int
) -> Iterator[Result]:
    """`map(work, make_items())`, computed by up to `threads` threads that end with the iterator.

    With threads, `make_items` must give the same items each time. A forked child has neither
    the threads nor file positions of its own, so it starts again and skips what was delivered.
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


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], *, threads: int = 16
) -> Iterator[Result]:
    """`map` on threads, for a known list. When it ends, for any reason, no call is running."""
    items = list(items)
    if len(items) < 2 or threads < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads, "tfrecord_lite") as pool:
        yield from pool.map(function, items)


class _Workers(Generic[Item, Result]):
    def __init__(self, items: Iterator[Item], work: Callable[[Item], Result], threads: int) -> None:
        self._items = items
        self._work = work
        self._threads = [
            threading.Thread(target=self._run, name="tfrecord_lite", daemon=True)
            for _ in range(threads)
        ]
        self._calls = 0
        self._is_stopped = False
        self._taking = threading.Lock()
        # Bounds the results that are in the making or waiting, and so the memory.
        self._room = threading.Semaphore(threads + 1)
        self._slots: SimpleQueue[SimpleQueue[tuple[Any, BaseException | None]]] = SimpleQueue()

    def next(self) -> Result:
        self._calls += 1
        if self._calls <= _ITEMS_BEFORE_THREADS or not self._threads:
            return self._work(next(self._items))
        if self._calls == _ITEMS_BEFORE_THREADS + 1:
            for thread in self._threads:
                thread.start()
        result: Result
        result, error = self._slots.get().get()
        if error is not None:
            raise error
        self._room.release()
        return result

    def stop(self) -> None:
        self._is_stopped = True
        self._room.release(len(self._threads) + 1)
        # The garbage collector may end an iterator on one of its own threads, or at exit.
        if not sys.is_finalizing() and threading.current_thread() not in self._threads:
            for thread in self._threads:
                if thread.is_alive():
                    thread.join()
            self._items = iter(())

    def _run(self) -> None:
        while self._room.acquire() and self._fill_next_slot():
            pass

    def _fill_next_slot(self) -> bool:
        slot: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        try:
            with self._taking:
                if self._is_stopped:
                    return False
                self._slots.put(slot)
                item = next(self._items)
            slot.put((self._work(item), None))
        except BaseException as error:
            slot.put((None, error))
            return False
        return True
