"""A worker without torch. Each request but the first times one child that does nothing."""

import json
import os
import subprocess
import sys
import time

if __name__ == "__main__":
    sys.stdin.readline()
    print(json.dumps({"pid": os.getpid()}), flush=True)
    for _ in sys.stdin:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", "pass"], check=True)
        print(1e3 * (time.perf_counter() - began), flush=True)
