"""Transient faults for PyTorch models: each strikes once, so a recomputation does not meet it."""

import torch


def flip(tensor, bit=0, index=0):
    """In place, and unseen by autograd, as a fault in hardware is."""
    words = tensor.data.view(-1).view(torch.int32)
    words[index] ^= torch.tensor(1 << bit).to(torch.int32)
    return tensor


def flip_next_gradient(parameter, bit=0, index=0):
    """In this rank's own gradient, before it is accumulated or reduced."""

    def strike(gradient):
        handle.remove()
        return flip(gradient.clone(memory_format=torch.contiguous_format), bit, index)

    handle = parameter.register_hook(strike)


def flip_next_output(module, bit=0, index=0):
    def strike(_, args, output):
        handle.remove()
        flip(output, bit, index)

    handle = module.register_forward_hook(strike)
