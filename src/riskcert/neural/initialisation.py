"""Make a model forget: new values for every parameter and buffer, or a refusal that names the rest."""

import torch
from torch import nn

from riskcert.neural.attributes import is_array, leaves
from riskcert.neural.checks import refuse, structure_problems
from riskcert.neural.devices import CPU, private_randomness
from riskcert.neural.network import private_copy
from riskcert.streams import Purpose, child_seed


def reinitialised(model: nn.Module, seed: int) -> nn.Module:
    """A copy that depends on the architecture and the seed alone."""
    problems = [problem for problem in structure_problems(model) if "NaN" not in problem]
    if any("no values yet" in problem for problem in problems):
        refuse(problems)
    remedy = "or pass pretrained=True if it was made without these rows."
    problems += [
        f"{path} is an array that may remember rows. Make it a buffer that reset_parameters() sets, {remedy}"
        for path, value in leaves(model)
        if is_array(value)
    ]
    # Whatever is not wholly overwritten ends up different in the two copies.
    fresh, control = _reset(model, seed, 0), _reset(model, seed, 3)
    expected = dict([*control.named_parameters(), *control.named_buffers()])
    problems += [
        f"{name} can't be re-initialised. Give its module a reset_parameters() method that sets it, {remedy}"
        for name, tensor in [*fresh.named_parameters(), *fresh.named_buffers()]
        if not tensor.equal(expected[name])
    ]
    refuse(problems)
    for parameter in fresh.parameters():
        parameter.data = parameter.data.bfloat16().to(
            parameter.dtype
        )  # A prior then saves in half the space.
    return fresh


def _reset(model: nn.Module, seed: int, filler: int) -> nn.Module:
    module = private_copy(model).to(CPU)
    with torch.no_grad(), private_randomness(child_seed(seed, Purpose.INITIALISATION)):
        for tensor in [*module.parameters(), *module.buffers()]:
            tensor.fill_(filler)
        # Children come first, since a parent may set their weights its own way.
        for child in reversed(list(module.modules())):
            for method in ("reset_parameters", "_reset_parameters"):
                if callable(reset := getattr(child, method, None)):
                    reset()
    return module
