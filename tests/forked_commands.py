"""Runs each command in a fork of one process that has imported the library, which is quicker."""

import json
import os
import signal
import subprocess
import sys
import tempfile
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
        if options or sys.platform != "linux" or _startup_variables() != self._variables:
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
            os.killpg(server.pid, signal.SIGKILL)
            server.communicate()


def _serve():
    from tfrecord_lite.cli.main import _parser, main

    _parser()
    for line in sys.stdin:
        arguments, folder, variables, outputs = json.loads(line)
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        os.chdir(folder)
        sys.path[0] = folder
        os.environ.clear()
        os.environ.update(variables)
        tempfile.tempdir = None
        for descriptor, path in enumerate([os.devnull, *outputs]):
            os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
        sys.exit(main(arguments))


if __name__ == "__main__":
    _serve()
