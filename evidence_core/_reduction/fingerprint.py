"""A checksum of the targets, so that evidences of different data are never compared."""

from dataclasses import dataclass

import numpy as np

from evidence_core._input_validation import Array

_PRIME = 2**32 - 5
_BASE = 2654435769  # 2³² over the golden ratio
_DIGITS = 4  # 16-bit digits per float64
_BLOCK = 2**12  # rows: few enough that a sum of digits times powers fits in 64 bits
_BLOCK_SHIFT = pow(_BASE, _DIGITS * _BLOCK, _PRIME)
_POWERS = np.ones(1, np.uint64)
while len(_POWERS) < _DIGITS * _BLOCK:
    _POWERS = np.append(_POWERS, _POWERS * pow(_BASE, len(_POWERS), _PRIME) % _PRIME)


@dataclass(frozen=True)
class Fingerprint:
    """The Karp–Rabin polynomial hash. It depends on the order of the rows, but not on how they were chunked.

    Its collision probability is about 2⁻³², and it is not cryptographic.
    """

    rows: int
    value: int

    @classmethod
    def from_targets(cls, targets: Array) -> "Fingerprint":
        value = 0
        for start in reversed(range(0, len(targets), _BLOCK)):
            digits = (targets[start : start + _BLOCK] + 0.0).view(np.uint16)  # a copy, in which -0.0 has become 0.0
            value = (value * _BLOCK_SHIFT + int(digits.astype(np.uint64).dot(_POWERS[: len(digits)]))) % _PRIME
        return cls(len(targets), value)

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        shift = pow(_BASE, _DIGITS * self.rows, _PRIME)
        return Fingerprint(self.rows + other.rows, (self.value + shift * other.value) % _PRIME)
