"""A script, a module, and a test for pytest."""

import torch


def test_operator():
    assert torch.ones(1).sin() > 0


if __name__ == "__main__":
    test_operator()
