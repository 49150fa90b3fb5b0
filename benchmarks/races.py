"""Racing two contenders, each in its own environment and process, alternately."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
# No one setting of a peer is the fastest on all data, so a race tries each.
_THREADS = [{"threads": "auto"}, {"threads": "cores"}]
SETTINGS: dict[tuple[str, str], list[dict[str, Any]]] = {
    ("tensorflow", "read_batches"): [*_THREADS, {"threads": "one"}],
    ("tensorflow", "read_images"): _THREADS,
    ("tensorflow", "random_crops"): _THREADS,
    ("torchvision", "random_crops"): [{"decoder": "torchvision"}, {"decoder": "pillow"}],
}


def python_of(name: str) -> Path:
    environment = "benchmark" if name == "tfrecord_lite" else name
    return HERE.parent / ".venvs" / environment / "bin" / "python"


class Contender:
    def __init__(
        self,
        name: str,
        checkout: Path | None = None,
        *,
        cores: int | None = None,
        python: Path | None = None,
    ) -> None:
        """With `checkout`, the library is imported from that folder. `cores` needs Linux."""
        search_path = {"PYTHONPATH": str(checkout)} if checkout else {}
        pinned = ["taskset", "--cpu-list", f"0-{cores - 1}"] if cores else []
        self.name = name
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [*pinned, python or python_of(name), HERE / "contenders" / f"with_{name}.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "2"} | search_path,
        )

    def ask(self, task: dict[str, Any]) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(task), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            self._log.seek(0)
            raise RuntimeError(f"{self.name} failed at {task['job']}:\n{self._log.read()}")
        return json.loads(answer)

    def at_its_best(self, task: dict[str, Any]) -> dict[str, Any]:
        """The task with the fastest of the settings that this contender has for it."""
        tasks = [task | each for each in SETTINGS.get((self.name, task["job"]), [])]
        # Twice, because the first pass builds the pipeline.
        return min(
            tasks, key=lambda each: min(self.ask(each)["seconds"] for _ in range(2)), default=task
        )

    def __enter__(self) -> Contender:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        self._log.close()


class Result(NamedTuple):
    """The median seconds of each side."""

    ours: float
    peer: float

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


def race(
    ours: Contender, job: str, peer: Contender, peer_job: str, task: dict[str, Any], rounds: int
) -> Result:
    """Both sides first show that they produce the same values, which also warms them up."""
    sides = [(ours, task | {"job": job}), (peer, peer.at_its_best(task | {"job": peer_job}))]
    digests = {_digest(ours, contender, each) for contender, each in sides}
    if len(digests) != 1:
        raise RuntimeError(f"{job} and {peer.name} disagree on {task['path']}")
    times = [[contender.ask(each)["seconds"] for contender, each in sides] for _ in range(rounds)]
    return Result(*map(statistics.median, zip(*times, strict=True)))


def _digest(ours: Contender, contender: Contender, task: dict[str, Any]) -> str:
    if task["job"].startswith("write"):
        contender.ask(task)
        return ours.ask(task | {"job": "read", "path": task["output"], "check": True})["digest"]
    # verify yields no values, so the reader that it is built on stands in for it.
    job = "read_records" if task["job"] == "verify" else task["job"]
    return contender.ask(task | {"job": job, "check": True})["digest"]
