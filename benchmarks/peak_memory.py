"""Runs a command, and writes its peak resident size in bytes: peak_memory.py FILE COMMAND...

The kernel starts a child's peak at the size of its parent. So this small process stands between
a benchmark, which has imported JAX, and its contestants.
"""

import resource
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    status = subprocess.call(sys.argv[2:])
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    Path(sys.argv[1]).write_text(str(peak * (1 if sys.platform == "darwin" else 1024)))
    sys.exit(status)
