"""Runs Python in a fork of one process that has imported the library, which is much quicker.

Windows cannot fork, so there that process runs our commands itself, one after another.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

_PRELOADED = ["tfrecord_lite.viz", "tfrecord_lite.interop.jsonl", "numpy.random", "tqdm"]
_PRELOADED += ["PIL.PngImagePlugin", "PIL.JpegImagePlugin"]


class ForkedPython:
    def __init__(self):
        self._servers = {}

    def run(self, *arguments, cwd=".", env=None, stdin=None, closed_pipe=False, **options):
        """Like `subprocess.run` of `python -m MODULE`, `-c CODE` or `SCRIPT`, with text captured.

        `stdin` is a file that was opened by name and is unread. With `closed_pipe`, nobody reads
        the output. Any further option starts a new process.
        """
        arguments, env = [*map(str, arguments)], dict(env or os.environ)
        is_our_command = arguments[:2] == ["-m", "tfrecord_lite"] and not (stdin or closed_pipe)
        can_serve = sys.platform == "linux" or (sys.platform == "win32" and is_our_command)
        with tempfile.TemporaryDirectory() as folder:
            paths = [] if closed_pipe else [f"{folder}/stdout", f"{folder}/stderr"]
            if can_serve and not options:
                input_path = os.path.abspath(stdin.name) if stdin else os.devnull
                status = self._ask(arguments, os.path.abspath(cwd), env, input_path, paths)
            else:
                with _opened(paths) as (out, err):
                    options |= {
                        "cwd": cwd,
                        "env": env,
                        "stdin": stdin,
                        "stdout": out,
                        "stderr": err,
                    }
                    command = [sys.executable, *arguments]
                    status = subprocess.run(command, encoding="utf-8", **options).returncode
            texts = [Path(path).read_text(encoding="utf-8") for path in paths]
        return subprocess.CompletedProcess(arguments, status, *texts)

    def _ask(self, arguments, folder, env, *streams):
        # Python reads these only when it starts, so each set of them has its own server.
        key = frozenset(v for v in env.items() if v[0].startswith(("PYTHON", "LC_", "LANG")))
        server = self._servers[key] = self._servers.get(key) or subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=Path(__file__).parents[1],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            print(json.dumps([arguments, folder, env, *streams]), file=server.stdin, flush=True)
            return int(server.stdout.readline())
        except BaseException:
            self.close()
            raise

    def close(self):
        while self._servers:
            _, server = self._servers.popitem()
            if sys.platform == "win32":
                server.kill()
            else:
                os.killpg(server.pid, signal.SIGKILL)
            sys.stderr.write(server.communicate()[1])


@contextlib.contextmanager
def _opened(paths):
    """Standard output and error: two files, or a pipe whose reading end is closed."""
    if paths:
        with open(paths[0], "w") as out, open(paths[1], "w") as err:
            yield out, err
    else:
        reading_end, writing_end = os.pipe()
        os.close(reading_end)
        with open(writing_end, "w") as pipe:
            yield pipe, pipe


def _run_program(arguments, folder, env):
    os.chdir(folder)
    sys.path[0] = folder
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        exec(arguments[1], {"__name__": "__main__"})
    else:
        sys.argv, sys.path[0] = arguments, os.path.dirname(arguments[0])
        runpy.run_path(arguments[0], run_name="__main__")
    sys.exit(0)


def _run_in_fork(arguments, folder, env, input_path, paths):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with open(input_path) as stdin, _opened(paths) as outputs:
        for descriptor, file in enumerate([stdin, *outputs]):
            os.dup2(file.fileno(), descriptor)
    sys.stdin = open(0)  # noqa: SIM115 (the old one remembers that it was a pipe)
    try:
        _run_program(arguments, folder, env)
    except SystemExit as stop:
        if arguments[0] != "-m" or not paths:
            raise
        # Freeing every object would take longer than most commands do.
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(stop.code)


def _run_here(arguments, folder, env, input_path, paths):
    home, streams = os.getcwd(), (sys.stdin, sys.stdout, sys.stderr)
    with open(input_path) as sys.stdin, _opened(paths) as (sys.stdout, sys.stderr):
        try:
            _run_program(arguments, folder, env)
        except SystemExit as stop:
            status = stop.code
        except Exception:
            traceback.print_exc()
            status = 1
        # The end of a process would close any file that is still open.
        gc.collect()
    sys.stdin, sys.stdout, sys.stderr = streams
    os.chdir(home)
    return status


def _serve():
    from tfrecord_lite.cli import main

    main._parser = functools.cache(main._parser)
    main._parser()
    for name in _PRELOADED:
        importlib.import_module(name)
    # Or each child's last collection would copy every page of this process.
    gc.freeze()
    run = _run_here if sys.platform == "win32" else _run_in_fork
    for line in sys.stdin:
        print(run(*json.loads(line)), flush=True)


if __name__ == "__main__":
    _serve()
