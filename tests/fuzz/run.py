"""The long fuzz: `run.py MINUTES` runs each target for that long, side by side.

Inputs that reach new code gather in .fuzz/<target>/, and one that fails is saved in .fuzz/.
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def fuzz(name, minutes):
    import atheris

    sys.path.insert(0, str(ROOT))
    with atheris.instrument_imports(include=["tfrecord_lite"]):
        from tests.fuzz.targets import TARGETS

    check, seeds = TARGETS[name]
    folder = ROOT / ".fuzz" / name
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={round(60 * float(minutes))}", "-timeout=20", "-max_len=1024"]
    atheris.Setup([sys.argv[0], str(folder), f"-artifact_prefix={folder}-", *limits], check)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) == 3:
        fuzz(sys.argv[2], sys.argv[1])
    else:
        runs = [subprocess.Popen([sys.executable, *sys.argv, n]) for n in ("framing", "decoder")]
        sys.exit(any([run.wait() for run in runs]))  # noqa: C419 - every run is waited for
