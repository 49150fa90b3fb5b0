import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OPTIONAL = {
    "PIL",
    "isal",
    "cykooz_resizer",
    "fsspec",
    "pyarrow",
    "torch",
    "dask",
    "tqdm",
    "yaml",
    "pycocotools",
    "faster_coco_eval",
}


def output_of(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("marked", [False, pytest.param(True, marks=pytest.mark.extras)])
def test_importing_loads_no_optional_package(marked):
    code = "import sys, tfrecord_lite.detection; from tfrecord_lite import *; print(*sys.modules)"
    assert not OPTIONAL & set(output_of(sys.executable, "-c", code).split())


def test_the_tools_detection_and_viz_load_on_first_use():
    code = """if True:
        import sys, tfrecord_lite as tfr
        print(*sys.modules)
        print(tfr.copy.__name__, tfr.detection.check.__name__, tfr.viz.draw.__name__)
        print(hasattr(tfr, "coppy"), set(tfr.__all__) <= set(dir(tfr)))
    """
    modules, names, flags = output_of(sys.executable, "-c", code).splitlines()
    assert re.findall(r"tfrecord_lite\.(?:tools|detection|viz|interop|cli)", modules) == []
    assert (names, flags) == ("copy check draw", "False True")


def test_a_local_read_loads_nothing_remote():
    path = str(ROOT / "tests/fixtures/plain.tfrecord")
    code = f"import sys, tfrecord_lite as tfr; list(tfr.read({path!r})); print(*sys.modules)"
    modules = output_of(sys.executable, "-c", code).split()
    assert "tfrecord_lite.storage.files" in modules
    assert [name for name in modules if re.search("remote|fsspec|http", name)] == []


@pytest.mark.extras
def test_the_wheel_from_a_git_url_installs_and_runs_without_extras(tmp_path):
    repository = tmp_path / "repository"
    for name in output_of("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Everything"]):
        output_of(*git, *command, cwd=repository)

    pip = [sys.executable, "-m", "pip"]
    output_of(*pip, "wheel", "--no-deps", f"git+{repository.as_uri()}", cwd=tmp_path)
    [wheel] = tmp_path.glob("tfrecord_lite-*-py3-none-any.whl")
    files = (repository / "tfrecord_lite").rglob("*.*")
    packed = set(zipfile.ZipFile(wheel).namelist())
    assert {file.relative_to(repository).as_posix() for file in files} <= packed
    assert "tfrecord_lite/py.typed" in packed

    scripts = tmp_path / "venv" / "bin"
    output_of(sys.executable, "-m", "venv", "--without-pip", scripts.parent)
    output_of(*pip, "--python", scripts / "python", "install", "--no-compile", wheel)
    code = "import tfrecord_lite as tfr; tfr.write('a.gz', [{'label': 7}] * 3)"
    output_of(scripts / "python", "-c", code, cwd=tmp_path)
    assert "'label': int" in output_of(scripts / "tfrecord-lite", "describe", "a.gz", cwd=tmp_path)
    command = [scripts / "tfrecord-lite", "view", "a.gz", "-o", "a.png"]
    refusal = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (refusal.returncode, "pip install pillow" in refusal.stderr) == (2, True)
