"""Runs each command in a fork of one process that has imported the library, which is quicker.

Windows cannot fork, so there that process runs the commands itself, one after another.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path


def _startup_variables():
    """What Python reads only when it starts."""
    return {k: v for k, v in os.environ.items() if k.startswith(("PYTHON", "LC_", "LANG"))}


class ForkedCommands:
    def __init__(self):
        self._variables = _startup_variables()
        self._server = None

    def run(self, arguments, **options):
        """Like `subprocess.run` of `tfrecord-lite`, which it falls back to for any options."""
        command = [sys.executable, "-m", "tfrecord_lite", *arguments]
        if options or sys.platform == "darwin" or _startup_variables() != self._variables:
            return subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        self._server = self._server or subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        with tempfile.TemporaryDirectory() as folder:
            outputs = [f"{folder}/stdout", f"{folder}/stderr"]
            try:
                request = json.dumps([arguments, os.getcwd(), dict(os.environ), outputs])
                print(request, file=self._server.stdin, flush=True)
                status = int(self._server.stdout.readline())
            except BaseException:
                self.close()
                raise
            texts = [Path(output).read_text(encoding="utf-8") for output in outputs]
        return subprocess.CompletedProcess(command, status, *texts)

    def close(self):
        if server := self._server:
            self._server = None
            if sys.platform == "win32":
                server.kill()
            else:
                os.killpg(server.pid, signal.SIGKILL)
            server.communicate()


def _enter(folder, variables):
    os.chdir(folder)
    sys.path[0] = folder
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None


def _run_in_fork(main, arguments, folder, variables, outputs):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _enter(folder, variables)
    for descriptor, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.exit(main(arguments))


def _run_here(main, arguments, folder, variables, outputs):
    home, streams = os.getcwd(), (sys.stdin, sys.stdout, sys.stderr)
    _enter(folder, variables)
    with (
        open(os.devnull) as sys.stdin,
        open(outputs[0], "w") as sys.stdout,
        open(outputs[1], "w") as sys.stderr,
    ):
        try:
            status = main(arguments)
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
    from tfrecord_lite.cli.main import _parser, main

    _parser()
    gc.freeze()
    run = _run_here if sys.platform == "win32" else _run_in_fork
    for line in sys.stdin:
        print(run(main, *json.loads(line)), flush=True)


if __name__ == "__main__":
    _serve()
