"""Refuses every host but loopback, and logs it, while the variable `LOG` names a file.

Python imports this at startup in any process that has this folder on its `PYTHONPATH`.
"""

import os
import sys

LOG = "TFRECORD_LITE_REFUSED_HOSTS"


def _refuse_other_hosts(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if LOG in os.environ and host not in ("127.0.0.1", "::1", "localhost", None):
        with open(os.environ[LOG], "a") as log:
            print(host, file=log)
        raise ConnectionRefusedError(f"the tests do not contact {host}")


sys.addaudithook(_refuse_other_hosts)
