"""Distributions as JSON and safetensors. Loading runs no stored code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch import nn

from riskcert.certificate.folder import MOST_FOLDER_BYTES
from riskcert.certificate.reading import parse, read_plain_file
from riskcert.errors import RiskcertError, VerificationError
from riskcert.neural.architecture import Architecture, architecture_of, build
from riskcert.neural.attributes import is_structure, settings
from riskcert.neural.checks import refuse, structure_problems
from riskcert.neural.devices import ordinary_mode
from riskcert.neural.distribution import Distribution
from riskcert.neural.families import load_families
from riskcert.neural.families.factor import KINDS
from riskcert.neural.network import Network, private_copy
from riskcert.neural.provenance import History
from riskcert.neural.tail import Holder
from riskcert.outputs import PathLike, write_folder

_MANIFEST, _FIXED, _SEEN = "model.json", "fixed.safetensors", "seen.safetensors"
_WIDE = {"float32": torch.float32, "float64": torch.float64}
MOST_HEADER_BYTES = 2**22
"""Of a safetensors file: room for about 30,000 tensors."""
MOST_NAME_PARTS = 200_000


class _Stored(msgspec.Struct, forbid_unknown_fields=True):
    factors: dict[str, str]
    """The kind of each random parameter."""
    narrowed: dict[str, Literal["float32", "float64"]]
    """Tensors that bfloat16 holds exactly, with the precision to restore."""
    seen: Annotated[list[str], msgspec.Meta(max_length=1000)]
    choices: dict[str, int]
    assumed: tuple[str, ...]
    checked: tuple[str, ...]
    forecast: float | None


class _Manifest(msgspec.Struct, forbid_unknown_fields=True):
    architecture: Architecture | None
    description: dict[str, str]
    trainable: list[str]
    distributions: dict[Literal["prior", "posterior"], _Stored]


class _CodeMissing(Holder):
    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        raise RiskcertError("The model's class is the issuer's own, and code is never stored. Pass model=.")


def has_code(network: Network) -> bool:
    return not isinstance(network.module, _CodeMissing)


def require_code(network: Network) -> None:
    if not has_code(network):
        network.module()


def to_files(posterior: Distribution, prior: Distribution | None = None) -> dict[str, bytes]:
    require_code(posterior.network)
    network, files = posterior.network, {_FIXED: _dump(posterior.fixed)}
    stored: dict[Any, _Stored] = {}
    seen: dict[str, torch.Tensor] = {}
    for role, distribution in {"posterior": posterior, **({"prior": prior} if prior else {})}.items():
        tensors = {f"{n}/{k}": v for n, f in distribution.factors.items() for k, v in f.tensors().items()}
        narrow = {key: value.bfloat16() for key, value in tensors.items()}
        narrow = {key: value for key, value in narrow.items() if value.to(tensors[key]).equal(tensors[key])}
        files[f"{role}.safetensors"] = _dump(tensors | narrow)
        history = distribution.history
        sets = {f"{len(p)}-{np.bitwise_xor.reduce(p * p + p)}": p.view(np.int64) for p in history.seen}
        seen |= {key: torch.tensor(prints) for key, prints in sets.items()}
        stored[role] = _Stored(
            factors={name: factor.kind for name, factor in distribution.factors.items()},
            narrowed={k: "float32" if tensors[k].dtype == torch.float32 else "float64" for k in narrow},
            seen=list(sets),
            choices=history.choices,
            assumed=history.assumed,
            checked=history.checked,
            forecast=history.forecast,
        )
    manifest = _Manifest(architecture_of(network.module), network.settings, network.trainable, stored)
    return {**files, _SEEN: _dump(seen), _MANIFEST: msgspec.json.encode(manifest)}


@ordinary_mode()
def from_files(
    files: Mapping[str, bytes], model: nn.Module | None
) -> tuple[Distribution, Distribution | None]:
    """The posterior, and the prior if it was saved."""
    families = load_families()
    manifest = parse(files[_MANIFEST], _Manifest, _MANIFEST)
    seen = {key: prints.numpy().view(np.uint64) for key, prints in _load(files[_SEEN]).items()}
    loaded: dict[str, Distribution] = {}
    network = None
    for role in sorted(manifest.distributions):  # The posterior first.
        stored, tensors = manifest.distributions[role], _load(files[f"{role}.safetensors"])
        fields: dict[str, dict[str, torch.Tensor]] = {name: {} for name in stored.factors}
        for key, tensor in tensors.items():
            name, _, field = key.rpartition("/")
            fields[name][field] = tensor.to(_WIDE[stored.narrowed[key]]) if key in stored.narrowed else tensor
        if unknown := set(stored.factors.values()) - KINDS.keys():
            raise VerificationError(f"Unknown family {min(unknown)[:80]!r}. A newer riskcert may know it.")
        try:
            factors = {name: KINDS[kind](**fields[name]) for name, kind in stored.factors.items()}
        except RiskcertError as error:
            raise VerificationError(f"A parameter of the {role} is malformed: {error}") from error
        means = {name: factor.mean for name, factor in factors.items()}
        if network is None:
            network = _network(manifest, _load(files[_FIXED]) | means, model)
            network.settings = manifest.description
            network.from_file = model is None and manifest.architecture is not None
        sets = tuple(seen[key] for key in stored.seen)
        history = History(sets, stored.choices, stored.assumed, stored.checked, stored.forecast)
        family = next((families[kind] for kind in stored.factors.values() if kind in families), None)
        loaded[role] = (family or families["gaussian"]).assemble(network, factors, history)
    return loaded["posterior"], loaded.get("prior")


def save_distribution(distribution: Distribution, path: PathLike) -> None:
    write_folder(path, to_files(distribution))


def read_files(folder: PathLike) -> dict[str, bytes]:
    names = (_MANIFEST, _FIXED, _SEEN, "posterior.safetensors", "prior.safetensors")
    paths = [Path(folder) / name for name in names]
    return {path.name: read_plain_file(path, MOST_FOLDER_BYTES) for path in paths if path.exists()}


def load_distribution(path: PathLike, model: nn.Module | None) -> Distribution:
    try:
        distribution, _ = from_files(read_files(path), model)
    except RiskcertError:
        raise
    except Exception as error:
        raise RiskcertError(f"{path} doesn't hold a whole saved distribution: {error!r}."[:300]) from error
    require_code(distribution.network)
    return distribution


def _network(manifest: _Manifest, state: dict[str, torch.Tensor], model: nn.Module | None) -> Network:
    if model is not None:
        refuse(structure_problems(model))
        module = private_copy(model)
    elif manifest.architecture is not None:
        module = build(manifest.architecture)
    elif sum(name.count(".") for name in state) > MOST_NAME_PARTS:
        raise VerificationError(f"The saved names have more than the limit of {MOST_NAME_PARTS:,} parts.")
    else:
        return Network(_CodeMissing(state))
    own = dict([*module.named_parameters(), *module.named_buffers()])
    problems = [
        f"{name} is missing, extra or of another shape."
        for name in sorted(own.keys() | state.keys())
        if name not in own or name not in state or own[name].shape != state[name].shape
    ]
    if problems := problems or _differences(manifest.description, settings(module)):
        raise VerificationError("\n  - ".join(["This is not the certified model:", *problems[:20]]))
    saved = {id(own[name]): tensor for name, tensor in state.items()}
    trainable = set(manifest.trainable)
    for name, parameter in module.named_parameters():
        saved[id(parameter)] = nn.Parameter(saved[id(parameter)], requires_grad=name in trainable)
    for child in module.modules():
        for held in (child._parameters, child._buffers):
            for key in [key for key, tensor in held.items() if tensor is not None]:
                setattr(child, key, saved[id(held[key])])
    return Network(module)


def _differences(saved: dict[str, str], found: dict[str, str]) -> list[str]:
    # A setting that only one side has may come from another release of PyTorch.
    return [
        f"{path} is {found.get(path, 'missing')}, but was {saved.get(path, 'missing')} when it was saved."
        for path in sorted(saved.keys() | found.keys())
        if saved.get(path) != found.get(path) and (is_structure(path) or (path in saved and path in found))
    ]


def _dump(tensors: Mapping[str, torch.Tensor]) -> bytes:
    return safetensors.torch.save(
        {key: value.detach().clone(memory_format=torch.contiguous_format) for key, value in tensors.items()}
    )


def _load(content: bytes) -> dict[str, torch.Tensor]:
    if int.from_bytes(content[:8], "little") > MOST_HEADER_BYTES:
        raise VerificationError(
            f"A list of tensors is malformed, or over the limit of {MOST_HEADER_BYTES:,} bytes."
        )
    return safetensors.torch.load(content)
