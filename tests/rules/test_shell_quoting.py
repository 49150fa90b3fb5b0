"""Printed commands give their words back in real shells. On Windows, `shell=True` is cmd.exe."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tfrecord_lite._wording import shell_command, shell_word
from tfrecord_lite.cli.arguments import as_flag

BARE = ["fix", "-o", "--label-map", "a/b.record@2", "a,b,_", "cat=dog", "é", ".8", "0x10", "007"]
QUOTED = [
    *["a b", "d/*.record", "t-[0-9]?", "a<b", "a>x", "a&b", "a|b", "a;b", "(a)", "it's", "@a", "#"],
    *["~", "^a", "{a,b}", ",a", "a,", "a,,b", "a,@b", "-a.b", "--rename=-a=b", "=a", "\u2019a"],
    *["1,02", "0.80,.2"],
]
PATHS = ["C:\\data\\a.record", "C:\\my data\\a.record", "C:\\data\\", "\\\\host\\share"]
ACTIVE = [
    *["$(echo>x)", "$HOME", "`echo>x`", 'a"&echo>x&"', "\u201d;echo 1>x;\u201c", "\u201e"],
    *["%PATH%", "--%", "!PATH!", "C:\\my data\\", 'a\\"&echo>x', "it's $5", ""],
]
CONTROL = ["a\nb", "a\r", "\x1b[2J'\\", "\u202ea", "\t$(echo>x)"]
ECHO = ["python", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]


@pytest.fixture
def echoed(tmp_path):
    """The words that a program gets from a command, which must do nothing else."""
    variables = os.environ | {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
        "POWERSHELL_UPDATECHECK": "Off",
    }

    def run(words, shell=()):
        command = shell_command([*ECHO, *words])
        assert command.isprintable()
        printed = subprocess.check_output(
            [*shell, command] if shell else command, shell=not shell, cwd=tmp_path, env=variables
        )
        assert os.listdir(tmp_path) == []
        return json.loads(printed)

    return run


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_most_words_have_one_spelling_on_every_platform(monkeypatch, platform):
    monkeypatch.setattr(sys, "platform", platform)
    assert [*map(shell_word, BARE)] == BARE
    assert [*map(shell_word, QUOTED)] == [f'"{word}"' for word in QUOTED]
    assert as_flag("where", "label = 3") == '--where "label = 3"'


def test_windows_spells_paths_and_describes_what_it_cannot_spell(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert shell_command(PATHS) == r'C:\data\a.record "C:\my data\a.record" C:\data\ \\host\share'
    assert {*map(shell_word, ACTIVE + CONTROL)} == {None}
    assert as_flag("drop", "5%\n") == r"--drop (its value is '5%\n': quote it for your shell)"


@pytest.mark.parametrize("words", [BARE + QUOTED + PATHS, ACTIVE], ids=["plain", "active"])
def test_the_default_shell_gets_the_words(echoed, words):
    assert echoed(words) == words


def test_control_characters_arrive_without_being_printed(echoed):
    assert echoed(CONTROL, () if sys.platform == "win32" else ["bash", "-c"]) == CONTROL


@pytest.mark.extras
@pytest.mark.newest
@pytest.mark.parametrize("passing", ["Standard", "Legacy"])
@pytest.mark.parametrize(
    "words", [BARE + QUOTED + PATHS, ACTIVE + CONTROL], ids=["plain", "active"]
)
def test_powershell_gets_the_words_that_windows_prints(echoed, monkeypatch, words, passing):
    """Legacy is how Windows PowerShell 5.1 passes arguments."""
    pwsh = os.environ.get("PWSH") or shutil.which("pwsh")
    assert pwsh, "Put pwsh on PATH, or name it in the variable PWSH."
    monkeypatch.setattr(sys, "platform", "win32")
    setting = f"$PSNativeCommandArgumentPassing = '{passing}';"
    assert echoed(words, [pwsh, "-NoProfile", "-NonInteractive", "-Command", setting]) == words
