"""Runs the `python` and `sh` blocks of each page in order, in an empty folder.

A page's Python blocks share their names. A `text` block is all that the block before it prints,
and `...` in it stands for any text. A comment on the line before a block changes that:

    <!-- not run: why -->   the block is only compiled, or the text is not an output
    <!-- exits 1 -->        the last command ends with this status
    <!-- raises -->         the code ends with an error, which counts as printed

`<!-- needs extras -->` marks a whole page. Examples can reach only loopback, and cloud clients get
made-up credentials.
"""

import contextlib
import doctest
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import warnings
from pathlib import Path

import pytest

from tests.storage.remote.clouds import made_up_accounts
from tests.storage.remote.servers import loopback_only
from tests.storage.remote.test_guard import LOOK_UP

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- (not run|exits \d|raises).*-->\n+)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE
)
# What sh, cmd.exe and PowerShell all split into the same words.
NAME = r"[A-Za-z_][\w/=.]*"
WORD = rf"""(?:-[\w-]*|[\w./][\w./:=+@-]*|{NAME}(?:,{NAME})+|"[^"$%!`\\\n]+")"""


def _name(page):
    return page.relative_to(ROOT).as_posix()


def _runnable_pages():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        marks = [pytest.mark.extras] if "<!-- needs extras -->" in text else []
        if any(language in ("python", "sh") for _, language, _ in BLOCK.findall(text)):
            yield pytest.param(page, id=_name(page), marks=marks)


def _run_command(command, python):
    """On Windows, through cmd.exe. Elsewhere it is quicker to split the words and fork."""
    if sys.platform != "win32":
        program, *words = shlex.split(command)
        return python(*{"python": [], "tfrecord-lite": ["-m", "tfrecord_lite"]}[program], *words)
    path = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), os.environ["PATH"]]
    variables = os.environ | {"PATH": os.pathsep.join(path)}
    return subprocess.run(command, shell=True, capture_output=True, encoding="utf-8", env=variables)


def _run_commands(block, mark, python):
    commands, printed = block.splitlines(), ""
    for number, command in enumerate(commands, 1):
        result = _run_command(command, python)
        expected = int(mark[-1]) if mark and number == len(commands) else 0
        assert result.returncode == expected, f"{command}\n{result.stdout}{result.stderr}"
        assert "Traceback" not in result.stderr, result.stderr
        printed += result.stdout + result.stderr
    return printed


def _run_code(code, mark, names):
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.simplefilter("default")
        warnings.showwarning = lambda text, kind, *_: print(f"{kind.__name__}: {text}")
        if mark:
            with pytest.raises(Exception) as caught:
                exec(code, names)
            print(f"{caught.typename}: {caught.value}")
        else:
            exec(code, names)
    return printed.getvalue()


def _compare(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    if sys.platform == "win32":
        shown, printed = (re.sub(r"\\+", "/", text) for text in (shown, printed))
    is_same = doctest.OutputChecker().check_output(shown, printed, flags)
    assert is_same, f"The page shows:\n{shown}\nThe example prints:\n{printed}"


def _run_examples(text, page_name, python):
    names, printed = {"__name__": "__main__"}, ""
    with loopback_only(), made_up_accounts():
        for mark, language, block in BLOCK.findall(text):
            code = compile(block, page_name, "exec") if language == "python" else None
            if mark == "not run":
                printed = ""
            elif code:
                printed = _run_code(code, mark, names)
            elif language == "sh":
                printed = _run_commands(block, mark, python)
            elif language == "text":
                _compare(block, printed)


@pytest.mark.parametrize("page", list(_runnable_pages()))
def test_the_examples_run(page, tmp_path, monkeypatch, python):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    _run_examples(page.read_text(encoding="utf-8"), page.name, python)


@pytest.mark.parametrize(
    "block",
    [
        f"```python\nimport contextlib\nwith contextlib.suppress(OSError): {LOOK_UP}\n```",
        f'<!-- exits 1 -->\n```sh\npython -c "import sys; sys.stderr = None; {LOOK_UP}"\n```',
    ],
    ids=["python", "sh"],
)
def test_an_example_that_leaves_loopback_fails(block, python):
    """Only an audit event is raised: nothing is sent."""
    with pytest.raises(AssertionError, match=r"tried to contact \['host\.invalid"):
        _run_examples(block, "page", python)


def test_an_output_that_differs_fails(python):
    page = "```python\nprint(6 * 7, 'records')\n```\n```text\n{} ...\n```"
    _run_examples(page.format(42), "page", python)
    with pytest.raises(AssertionError, match="The page shows"):
        _run_examples(page.format(41), "page", python)


@pytest.mark.parametrize("page", PAGES, ids=_name)
def test_commands_are_the_same_in_every_shell(page):
    text = page.read_text(encoding="utf-8")
    blocks = [block for _, language, block in BLOCK.findall(text) if language == "sh"]
    inline = re.findall(r"`((?:tfrecord-lite |pip |--[a-z-]+ )[^`]+)`", BLOCK.sub("", text))
    commands = "".join(blocks).splitlines() + [" ".join(words.split()) for words in inline]
    assert [line for line in commands if not re.fullmatch(f"{WORD}(?: {WORD})*", line)] == []


def _anchors(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=_name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in _anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []
