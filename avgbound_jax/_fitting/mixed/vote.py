"""The mixed vote: its probabilities, and its saved form."""

from typing import Any, Self

import msgspec
import numpy as np

from avgbound_jax._fitting.mixed.encoding import Encoding, encode
from avgbound_jax._fitting.mixed.voters import AnyVoter
from avgbound_jax._threads import serial_blas
from avgbound_jax._types import Floats, Integers


class MixedVote(msgspec.Struct, frozen=True, eq=False):
    """Voters that share one encoding of the features, and the weight of each."""

    encoding: Encoding
    voters: tuple[AnyVoter, ...]
    voter_weights: tuple[float, ...]

    @property
    def weights(self) -> Floats:
        return np.array(self.voter_weights)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(voter.name for voter in self.voters)

    def probabilities(self, features: Floats) -> Floats:
        """The (rows, voters, classes) probabilities. A row's do not depend on the other rows."""
        inputs = encode(self.encoding, features)
        with serial_blas():
            scores = np.stack([voter.scores(inputs) for voter in self.voters], axis=1)
        odds = np.exp(scores - scores.max(2, keepdims=True))
        return odds / odds.sum(2, keepdims=True)

    def to_dict(self) -> dict[str, Any]:
        """The vote as strict JSON data, from which `from_dict` restores it exactly."""
        return msgspec.json.decode(msgspec.json.encode(self, enc_hook=np.ndarray.tolist))

    @classmethod
    def from_dict(cls, data: Any, n_columns: int, n_classes: int) -> Self:
        """The vote that `to_dict` gave. Raises `ValueError` if it is damaged."""
        vote = msgspec.convert(data, cls, dec_hook=_whole_array)
        weights = vote.weights
        if len(weights) != len(vote.voters) or not (
            (weights >= 0).all() and abs(weights.sum() - 1) < 1e-9
        ):
            raise ValueError("the mixed vote needs a weight for each voter, and a sum of 1")
        if not vote.encoding or any(part.column >= n_columns for part in vote.encoding):
            raise ValueError(f"the mixed vote does not read a table of {n_columns} columns")
        for voter in vote.voters:
            if len(voter.offsets) != n_classes or not voter.is_sound(len(vote.encoding)):
                raise ValueError(f"the voter {voter.name!r} does not fit its inputs and classes")
        return vote


def _whole_array(_: type, data: Any) -> Integers:
    array = np.array(data)
    if array.size and (array.dtype.kind != "i" or array.max() > 2**31 or array.min() < -(2**31)):
        raise ValueError("Expected an array of whole numbers")
    return array.astype(np.int64)
