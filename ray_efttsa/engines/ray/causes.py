"""Why an actor was lost, in one sentence: Ray's own accounts run to pages."""

import re
import textwrap

_KNOWN = {
    r"running low on memory|OutOfMemoryError|OOM kill reason": (
        "its node ran out of memory, and Ray ended it. Use fewer agents on a node, or reserve "
        "memory for each with Ray(memory=...)"
    ),
    r"preempt": "its node was taken back by the cloud provider",
    r"node (has died|was terminated|is dead|died|was drained)|missed heartbeats": (
        "its node died, or was cut off from the cluster"
    ),
    r"is unavailable": "it could not be reached: its process died, or its node was cut off",
    r"ray\.kill": "it was ended with ray.kill",
    r"USER_EXIT|exit code|exit_actor": "its code called exit()",
    r"worker process has died|SYSTEM_ERROR": (
        "its process died: it crashed, or was killed, perhaps for want of memory"
    ),
}


def explain(account: object) -> str:
    text = str(account).strip()
    if "Traceback" not in text and 'File "' not in text:
        for pattern, cause in _KNOWN.items():
            if re.search(pattern, text):
                return cause
    last_line = text.rpartition("\n")[2]
    return textwrap.shorten(last_line, 300, placeholder=" …") or "Ray gave no reason"
