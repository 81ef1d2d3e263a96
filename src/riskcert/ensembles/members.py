"""The members of an ensemble, rebuilt on demand from the posterior and a seed."""

from collections.abc import Sequence
from typing import Any

import msgspec
from torch import nn

from riskcert.certificate.reading import parse
from riskcert.errors import VerificationError
from riskcert.neural import portable
from riskcert.neural.attributes import tensor_digest
from riskcert.neural.distribution import Distribution, Draw
from riskcert.neural.network import Weights
from riskcert.streams import Purpose

FILE = "members.json"

_MOST_KEPT = 64
_MOST_KEPT_WEIGHTS = 2**28


class _Stored(msgspec.Struct, forbid_unknown_fields=True):
    algorithm: int
    digests: list[str]


class Members(Sequence[nn.Module]):
    """Ordinary modules. Each is held to its digest, so it is bit for bit the one that was certified."""

    def __init__(self, posterior: Distribution, seed: int, count: int) -> None:
        self.posterior, self.seed, self._count = posterior, seed, count
        self._digests: dict[int, str] = {}
        self._kept: dict[int, Weights] = {}
        size = sum(factor.mean.numel() for factor in posterior.factors.values())
        self.keeps = count <= _MOST_KEPT and count * size <= _MOST_KEPT_WEIGHTS
        """A small ensemble stays in memory, so that predicting costs one forward pass."""

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        return self.posterior.model_at(self.weights(chosen))

    def weights(self, index: int) -> Weights:
        return self._kept.get(index) or self.draw(index).weights

    def draw(self, index: int, prior: Distribution | None = None) -> Draw:
        draw = self.posterior.draw(self.seed, Purpose.MEMBERS, index, prior)
        digest = tensor_digest(draw.weights)[:32]
        if self._digests.setdefault(index, digest) != digest:
            raise VerificationError(
                f"Member {index}, rebuilt from its seed, doesn't have the recorded digest."
            )
        if self.keeps:
            self._kept[index] = draw.weights
        return draw

    def to_json(self) -> bytes:
        for index in set(range(len(self))) - self._digests.keys():
            self.draw(index)
        return msgspec.json.encode(_Stored(portable.VERSION, [self._digests[i] for i in range(len(self))]))

    @classmethod
    def from_json(cls, content: bytes, posterior: Distribution, seed: int, count: int) -> Members:
        stored = parse(content, _Stored, FILE)
        if stored.algorithm != portable.VERSION:
            raise VerificationError(
                f"The members were drawn by algorithm {stored.algorithm}. A newer riskcert may know it."
            )
        if len(stored.digests) != count:
            raise VerificationError(f"{FILE} lists {len(stored.digests)} members, the certificate {count}.")
        members = cls(posterior, seed, count)
        members._digests = dict(enumerate(stored.digests))
        return members
