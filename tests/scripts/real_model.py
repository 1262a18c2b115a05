"""Trains distilgpt2 and generates with it. Arguments: the device; eager, compiled or graph.

On a GPU the weights are random. The first line printed must not depend on who is watching.
"""

import sys

import torch
import transformers
from reference import measured

device, mode = sys.argv[1:3]
torch.manual_seed(0)
torch.set_num_threads(1)  # torch.profiler does not follow operators into the intra-op pool
if device == "cpu":
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
else:
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).to(device)
trained = model
if mode != "eager":
    trained = torch.compile(model, mode="reduce-overhead" if mode == "graph" else None)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)
tokens = torch.tensor([[464, 2068, 7586, 21831, 18045, 625, 262, 16931]], device=device)


def work():
    model.train()
    optimizer.zero_grad()
    loss = trained(tokens, labels=tokens, use_cache=False).loss
    loss.backward()
    optimizer.step()
    model.eval()
    text = model.generate(tokens, max_new_tokens=4, do_sample=False, pad_token_id=50256)
    return loss.item(), text.tolist()


for _ in range(1 if mode == "eager" else 3):
    work()
with measured():
    print(work())
