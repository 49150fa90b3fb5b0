"""Imports that are put off until first use, to keep `import tfrecord_lite` quick."""

import os
import threading

# Hold this around such an import, and a fork waits for it. Otherwise the child would inherit the
# module's lock without the thread that holds it, and hang on importing that module.
# The module must not use `logging` as it loads: a waiting fork may hold that package's lock.
deferred_import = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=deferred_import.acquire,
        after_in_parent=deferred_import.release,
        after_in_child=deferred_import.release,
    )
