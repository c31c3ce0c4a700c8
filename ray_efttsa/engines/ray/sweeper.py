"""A program that clears up after a private Ray, once its standard input closes.

Ray leaves its socket files behind, and after a SIGKILL the raylet's helpers linger for a minute.
"""

import shutil
import sys
from contextlib import suppress

import psutil

if __name__ == "__main__":
    raylet, sockets = sys.argv[1:]
    helpers = psutil.Process(int(raylet)).children()
    sys.stdin.read()
    for helper in helpers:
        with suppress(psutil.Error):  # which it also raises if the id is another process's by now
            helper.kill()
    shutil.rmtree(sockets, ignore_errors=True)
