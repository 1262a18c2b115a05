import json
import sys

import torch

torch.ones(1)
customized = getattr(sys.modules.get("sitecustomize"), "OWNER", None)
print(json.dumps([sys.argv[1:], sys.stdin.read(), customized, sys.path]))
print("to stderr", file=sys.stderr)
sys.exit(7)
