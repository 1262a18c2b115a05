"""Downloads the model of `real_model.py`."""

from transformers import AutoModelForCausalLM

AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
