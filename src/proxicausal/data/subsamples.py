"""Random choices of rows, made by hashing so that every pass and every machine makes the same ones."""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array
from ..numerics.merging import scramble
from .block import Block


def row_keys(block: Block, seed: int) -> Array:
    """A hash of the seed and each row's number."""
    return scramble(block.row_numbers, seed)


def row_folds(block: Block, count: int) -> Array:
    """Each row's fold; a cluster is never split."""
    seed = block.layout.seed
    keys = row_keys(block, seed) if block.cluster is None else scramble(block.cluster, seed)
    return (keys % np.uint64(count)).astype(np.intp)


@dataclass(frozen=True)
class Smallest:
    """The rows with the smallest keys, as a summary that merges."""

    block: Block
    size: int
    seed: int

    @classmethod
    def of(cls, block: Block, size: int, seed: int) -> "Smallest":
        keys = row_keys(block, seed)
        chosen = np.argpartition(keys, size)[:size] if len(keys) > size else np.arange(len(keys))
        return cls(block.take(chosen[np.argsort(keys[chosen])]), size, seed)

    def merge(self, other: "Smallest") -> "Smallest":
        return self.of(Block.concatenate([self.block, other.block]), self.size, self.seed)
