"""What makes a model impossible to certify. All its problems are listed at once, each with a remedy."""

from collections.abc import Iterator

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from riskcert.errors import RiskcertError
from riskcert.neural.attributes import describe, leaves
from riskcert.neural.devices import CPU, full_precision, ordinary_mode, private_randomness
from riskcert.neural.network import Network, Weights, unwrapped
from riskcert.neural.rows import Batch, Rows
from riskcert.neural.trace import Trace, tensors_in

_PROBE_ROWS = 48
_ROUNDING = 1e-3


def refuse(problems: list[str], subject: str = "This model can't be certified") -> None:
    if problems:
        shown = problems[:40] + [f"… and {len(problems) - 40} more."] * (len(problems) > 40)
        raise RiskcertError("\n  - ".join([f"{subject}:", *shown]))


def structure_problems(model: nn.Module, finite: bool = True) -> list[str]:
    """Problems that show without running the model. Weights that will be replaced needn't be `finite`."""
    model, problems = unwrapped(model), []
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            problems.append(f"{name} has no values yet. Run the model once on a batch first.")
        elif tensor.layout != torch.strided:
            problems.append(f"{name} is sparse, which can't be drawn or saved. Call .to_dense() on it.")
        elif tensor.dtype in (torch.float16, torch.bfloat16):
            problems.append(f"{name} is {tensor.dtype}, which rounds small noise away. Call model.float().")
        elif finite and isinstance(tensor, nn.Parameter) and not tensor.detach().isfinite().all():
            problems.append(f"{name} holds NaN or infinity. Initialise or train it again.")
    for name, child in model.named_modules():
        name = name or "The model"
        if isinstance(child, _BatchNorm) and (child.running_mean is None or child.running_var is None):
            problems.append(
                f"{name} normalises by batch statistics, so a row's output depends on its neighbours. "
                "Set track_running_stats=True, or use GroupNorm or LayerNorm."
            )
        if isinstance(child, nn.Embedding | nn.EmbeddingBag) and child.max_norm is not None:
            problems.append(f"{name} rewrites its weights as it runs. Set max_norm=None.")
    storages = {p.untyped_storage().data_ptr(): name for name, p in _materialised(model)}
    for path, value in leaves(model):
        if isinstance(value, torch.Tensor) and has_storage(value):
            if name := storages.get(value.untyped_storage().data_ptr(), ""):
                problems.append(
                    f"{path} is a second handle on {name}, which draws would miss. Read {name} in forward."
                )
            elif value.grad_fn is not None:
                problems.append(
                    f"{path} is a tensor left by an earlier computation. Don't store it. For weight_norm, "
                    "use the one in torch.nn.utils.parametrizations; after pruning, call prune.remove."
                )
            elif value.requires_grad:
                problems.append(f"{path} is trainable but not registered. Use nn.Parameter or nn.ModuleList.")
    return problems


@ordinary_mode()
def require_sound_behaviour(network: Network, weights: Weights, rows: Rows) -> None:
    """Run a copy on a few rows at drawn weights: each row's scores must be a function of that row alone."""
    trial = Network(network.module)
    batch = rows.probe(_PROBE_ROWS)
    with full_precision(CPU), private_randomness(0):
        problems = list(_behaviour_problems(trial, {k: v.clone() for k, v in weights.items()}, batch, rows))
    refuse(problems)


def require_same_fixed_parts(posterior: Network, prior: Network, random: set[str]) -> None:
    if posterior is prior:
        return
    problems = []
    ours, theirs = posterior.state, prior.state
    for name in sorted((ours.keys() | theirs.keys()) - random):
        if name not in ours or name not in theirs or not _same(ours[name], theirs[name]):
            problems.append(f"{name} is fixed but differs from the prior's. Keep it as it is in the prior.")
    if posterior.aliases != prior.aliases:
        problems.append("The two models name or tie their parameters differently. Use one architecture.")
    described, expected = describe(posterior.module), describe(prior.module)
    problems += [
        f"The attribute {path} differs from the prior's, and KL can't charge for it. Keep it unchanged."
        for path in sorted(described.keys() | expected.keys())
        if described.get(path) != expected.get(path)
    ]
    refuse(problems, "This posterior can't be certified against this prior")


def require_same_function(posterior: Network, prior: Network, weights: Weights, rows: Rows) -> None:
    """Catches what attributes can't show, such as two closures over different values."""
    if posterior is prior:
        return
    with full_precision(CPU):
        ours, theirs = (network.run(weights, rows.probe(_PROBE_ROWS)) for network in (posterior, prior))
    if not _same(ours, theirs):
        raise RiskcertError(
            "The posterior's model and the prior's give different scores at the same weights, so something "
            "besides the random parameters differs. Build both from one model."
        )


def _behaviour_problems(network: Network, weights: Weights, batch: Batch, rows: Rows) -> Iterator[str]:
    count = len(next(iter(batch.values())))

    def part(index: torch.Tensor) -> Batch:
        return {key: value[index] for key, value in batch.items()}

    def snapshot() -> dict[str, object]:
        versions = {name: (id(t), t._version) for name, t in {**network.state, **weights}.items()}
        return {**describe(network.module), **versions}

    order = torch.arange(count)
    # A fused kernel may update a buffer without raising its version.
    before, buffers = snapshot(), {name: value.clone() for name, value in network.module.named_buffers()}
    scores = network.run(weights, part(order))
    rows.require_width(scores.shape[1])
    if scores.dtype in (torch.float16, torch.bfloat16):
        yield f"It computes in {scores.dtype}, which rounds small noise away. Remove the cast or autocast."
    if not _same(scores, network.run(weights, part(order))):
        yield "Its scores differ between two runs in eval mode. Make dropout and noise obey self.training."
    else:
        trials = [order.flip(0), order[: count // 3 + 1], order[:1], order[-1:]]
        if not all(
            scores_agree(network.run(weights, part(index)), scores[index], scores) for index in trials
        ):
            yield "A row's scores depend on its neighbours in the batch. Use no statistics across rows."
    if _reads_outside_tensors(network, weights, part(order[:2])):
        yield "It reads a tensor from outside itself (a global or a closure). Register that as a buffer."
    after, now = snapshot(), dict(network.module.named_buffers())
    changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    changed |= {name for name, value in buffers.items() if name not in now or not _same(value, now[name])}
    for name in sorted(changed):
        yield f"{name} changes as the model runs, so it could learn from the bound rows. Keep it fixed."


def _reads_outside_tensors(network: Network, weights: Weights, batch: Batch) -> bool:
    own = {id(t) for t in tensors_in([batch, weights, network.state, [v for _, v in leaves(network.module)]])}
    traces = [Trace(network, weights, batch) for _ in range(2)]
    # A tensor that both passes read was not made by either.
    first, second = (trace.readers().keys() for trace in traces)
    return bool((first & second) - own)


def _materialised(model: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    for name, parameter in model.named_parameters():
        if has_storage(parameter) and parameter.numel():
            yield name, parameter


def has_storage(tensor: torch.Tensor) -> bool:
    return not nn.parameter.is_lazy(tensor) and not tensor.is_meta and tensor.layout == torch.strided


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and bool(((a == b) | ((a != a) & (b != b))).all())


def scores_agree(a: torch.Tensor, b: torch.Tensor, scores: torch.Tensor) -> bool:
    # A class that is masked with a huge negative score must not widen the room.
    leading = scores.topk(min(2, scores.shape[-1])).values
    finite = leading[leading.isfinite()].double()
    room = _ROUNDING * (finite.max() - finite.min()) + 1e-5 * finite.abs().max() if len(finite) else 0
    return a.shape == b.shape and a.double().allclose(b.double(), rtol=1e-5, atol=float(room), equal_nan=True)
