#!/usr/bin/env bash
# Runs a Windows program in the environment of `make test-windows`, such as:
#     tests/wine.sh python -m pytest tests/cli
set -euo pipefail
environment="$(cd "$(dirname "$0")/.." && pwd)/.venvs/windows"

export WINEDEBUG=-all,err+module,err+virtual
export WINEPREFIX="$environment/wine" WINEPATH="Z:$environment/python"
# LC_ALL is for the names of files. The others spare argparse system calls, which are slow here.
export LC_ALL=C.UTF-8 LANGUAGE=C COLUMNS=80 LINES=24
# Wine must not fetch Mono or Gecko, add menu entries or open a debugger. Its own C library lacks
# functions that NumPy 2 calls, so it uses Microsoft's, which comes with Python.
export WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b"
if [ -n "${TFRECORD_LITE_CORPUS:-}" ]; then
    TFRECORD_LITE_CORPUS="Z:$(realpath "$TFRECORD_LITE_CORPUS")"
fi

log="$(mktemp)"
trap 'rm -f "$log"' EXIT
run() {
    # Python does not start under Wine if one of its standard streams is a Linux file.
    true | wine "$@" 2>&1 | tee "$log"
}

# Rarely, Wine fails to start a process, before any of our code runs in it. Only then is the whole
# command repeated, once. The number is the exit status STATUS_DLL_INIT_FAILED.
NOT_STARTED='failed to map the shared user data|Initializing dlls for .* failed|3221225794'
run "$@" || { grep --quiet --extended-regexp "$NOT_STARTED" "$log" && run "$@"; }
