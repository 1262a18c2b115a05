"""Runs the example notebook in a Jupyter kernel, in the given folder, and checks what it shows."""

import os
import re
import sys
from pathlib import Path

import nbclient
import nbformat

os.chdir(sys.argv[1])
os.environ.update(IPYTHONDIR=os.path.abspath("ipython"), JUPYTER_DATA_DIR=os.path.abspath("data"))
notebook = nbformat.read(Path(__file__).parents[2] / "examples/notebook.ipynb", as_version=4)
client = nbclient.NotebookClient(notebook, timeout=None, startup_timeout=600)
client.create_kernel_manager().transport = "ipc"
client.execute()

outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
assert "optrace: " not in "".join(it.get("text", "") for each in outputs for it in each), outputs
_, (steps,), printed, (page,), (shapes,) = outputs
assert "5 of 5 rows" in steps.data["text/html"], steps
layers = re.findall(r"layer (\d): backward took [1-9]", "".join(it.text for it in printed))
assert sorted(layers) == ["0", "1", "2"], printed
assert page.data["text/html"].startswith("<iframe") and "steps: 3" in page.data["text/plain"], page
assert shapes.data["text/plain"] == "[('aten::softmax', '[[32,10],null,null]')]", shapes
assert sorted(os.listdir("optrace-out")) == ["cell-4", "gradients"]
