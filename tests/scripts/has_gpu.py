import sys

import torch

sys.exit(not (torch.cuda.is_available() and torch.version.cuda))
