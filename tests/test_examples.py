import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "printed"),
    [("raw_images.py", "a batch: (5, 32, 32, 3)\n"), ("numpy_strings.py", "as text: P_1.png\n")],
)
def test_schema_examples(name, printed, capsys):
    runpy.run_path(str(EXAMPLES / name))
    assert printed in capsys.readouterr().out
