"""Data for the demo, with the traits of real embeddings."""

import numpy as np

from sid_index.search.vectors import Floats

DIMENSION = 128
LOWEST, HIGHEST = 4, 64  # of the topics' intrinsic dimensions
TOPICS = 40


def embeddings(count: int, rng: np.random.Generator) -> Floats:
    """Overlapping topics of uneven size, each a curved surface of its own dimension, in noise."""
    sizes = rng.multinomial(count, rng.dirichlet(np.full(TOPICS, 4)))
    dimensions = np.linspace(LOWEST, HIGHEST, TOPICS).astype(int)
    rows = np.vstack([_topic(*shape, rng) for shape in zip(sizes, dimensions, strict=True)])
    rows += 0.03 * rng.standard_normal(rows.shape)
    rows *= np.arange(1, DIMENSION + 1) ** -0.15  # some directions matter more than others
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rotation, _ = np.linalg.qr(rng.standard_normal((DIMENSION, DIMENSION)))
    return rng.permutation(rows @ rotation).astype(np.float32)


def _topic(size: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    def layer(inputs: np.ndarray) -> np.ndarray:
        return inputs @ rng.standard_normal((inputs.shape[1], DIMENSION)) / np.sqrt(inputs.shape[1])

    bent = np.tanh(layer(rng.standard_normal((size, dimension))) + rng.normal(0, 0.15, DIMENSION))
    return layer(bent) + rng.normal(0, 0.05, DIMENSION)
