"""Runs a script, writes this process's CPU time to the file `cpu_seconds`, and exits at once.

Usage: own_time.py SCRIPT [ARGUMENT...]
"""

import os
import runpy
import sys
import time

sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
with open("cpu_seconds", "w") as file:
    file.write(str(time.process_time()))
os._exit(0)
