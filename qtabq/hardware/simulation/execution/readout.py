"""Readout errors: each bit's own, and then those that flip two bits together."""

import numpy as np

from qtabq.noise.aer import AerNoise
from qtabq.noise.chip import Chip
from qtabq.noise.model import Noise
from qtabq.noise.rates import on_pairs


class Readout:
    """The errors in reading the qubits of `measured`, which gives the clbit of each.

    `own` has P(read 1 | 0) and P(read 0 | 1) for each clbit, and `joint` the chance that a pair
    of clbits flips. Twirling flips a qubit before half of the shots, and so averages the first two.
    """

    def __init__(
        self, noise: Noise | AerNoise, measured: dict[int, int], chip: Chip, twirled: bool
    ) -> None:
        own = np.array(
            [noise.misread(q) for q in sorted(measured, key=measured.__getitem__)], float
        )
        self.own = (own + own[:, ::-1]) / 2 if twirled else own
        pairs = on_pairs(noise.correlated_readout, measured, chip)
        self.joint = {(measured[a], measured[b]): chance for (a, b), chance in pairs.items()}

    @property
    def marginal(self) -> np.ndarray:
        """Like `own`, with the joint flips counted in."""
        errors = self.own.copy()
        for pair, chance in self.joint.items():
            errors[list(pair)] += chance * (1 - 2 * errors[list(pair)])
        return errors

    def misread(self, clbit: int, true: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        zero, one = self.own[clbit]
        return rng.random(len(true)) < np.where(true, 1 - one, zero)

    def misread_chances(self, clbits: list[int], chances: np.ndarray) -> np.ndarray:
        """Apply the bits' own errors to (rows, outcomes), in which `clbits[0]` is lowest."""
        for position, (zero, one) in enumerate(self.own[clbits]):
            if zero or one:
                split = chances.reshape(-1, 2, 2**position)
                moved = zero * split[:, 0] - one * split[:, 1]
                chances = (split + np.stack([-moved, moved], axis=1)).reshape(chances.shape)
        return chances

    def flip_pairs(self, bits: np.ndarray, rng: np.random.Generator) -> None:
        """Apply the joint flips to bits (clbits, ...), in place."""
        for pair, chance in self.joint.items():
            bits[list(pair)] ^= rng.random(bits.shape[1:]) < chance

    def flip_pair_chances(self, chances: np.ndarray) -> np.ndarray:
        """Apply the joint flips to (rows, outcomes) over all clbits."""
        for (a, b), chance in self.joint.items():
            flipped = np.arange(chances.shape[1]) ^ (1 << a | 1 << b)
            chances = (1 - chance) * chances + chance * chances[:, flipped]
        return chances
