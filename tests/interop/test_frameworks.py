"""The training frameworks, for real. `frameworks.py` has the scenarios and their assertions."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.extras,
    pytest.mark.newest,
    pytest.mark.skipif(sys.platform != "linux", reason="forks the ranks"),
]

ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "CUDA_VISIBLE_DEVICES": "",
    "ACCELERATE_USE_CPU": "true",
    "JAX_PLATFORMS": "cpu",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}


@pytest.mark.parametrize(
    "scenario", ["lightning", "accelerate", "torchdata", "trainer", "datasets", "grain"]
)
def test_a_recipe_trains_on_every_record_once_per_epoch(scenario, tmp_path):
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("frameworks.py"), scenario],
        cwd=tmp_path,
        env=os.environ | ENVIRONMENT | {"HF_HOME": str(tmp_path / "huggingface")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
