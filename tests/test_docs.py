"""Runs the `python` and `sh` blocks of each page in order, in an empty folder.

A page's Python blocks share their names. A command ending in `# exits 1` must do so. A block after
a `<!-- not run: why -->` line is only compiled, and `<!-- needs extras -->` marks a whole page.
Examples can reach only loopback, and cloud clients get made-up credentials.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.storage.remote.clouds import made_up_accounts
from tests.storage.remote.servers import loopback_only
from tests.storage.remote.test_guard import LOOK_UP

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- not run: .*? -->\n+)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


def _runnable_pages():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        marks = [pytest.mark.extras] if "<!-- needs extras -->" in text else []
        if any(language in ("python", "sh") for _, language, _ in BLOCK.findall(text)):
            yield pytest.param(page, id=page.name, marks=marks)


def _run_commands(block):
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    for command in block.replace("\\\n", "").splitlines():
        result = subprocess.run(
            command, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": path}
        )
        expected = 1 if command.endswith("# exits 1") else 0
        assert result.returncode == expected, f"{command}\n{result.stdout}{result.stderr}"
        assert "Traceback" not in result.stderr, result.stderr


def _run_examples(text, page_name):
    names = {"__name__": "__main__"}
    with loopback_only(), made_up_accounts():
        for is_skipped, language, block in BLOCK.findall(text):
            if language == "python":
                code = compile(block, page_name, "exec")
                if not is_skipped:
                    exec(code, names)
            elif language == "sh" and not is_skipped:
                _run_commands(block)


@pytest.mark.parametrize("page", list(_runnable_pages()))
def test_the_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    _run_examples(page.read_text(encoding="utf-8"), page.name)


@pytest.mark.parametrize(
    "block",
    [
        f"```python\nimport contextlib\nwith contextlib.suppress(OSError): {LOOK_UP}\n```",
        f'```sh\npython -c "{LOOK_UP}" 2> /dev/null # exits 1\n```',
    ],
    ids=["python", "sh"],
)
def test_an_example_that_leaves_loopback_fails(block):
    """Only an audit event is raised: nothing is sent."""
    with pytest.raises(AssertionError, match=r"tried to contact \['host\.invalid"):
        _run_examples(block, "page")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
