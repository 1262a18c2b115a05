"""Exits with 0 if this Python can find torch. It does not import it, which takes seconds."""

import importlib.util
import sys

if "" in sys.path:
    sys.path.remove("")  # a folder named torch in the working directory is not an installation
spec = importlib.util.find_spec("torch")
sys.exit(spec is None or spec.origin is None)
