"""Blurring percepts across the horizontal meridian, for every form of the Axon Map."""

from typing import Any


def blended(blending: Any, percepts: Any) -> Any:
    """`blending` mixes the rows of percepts (N, pixels), unless it is empty. In numpy or torch."""
    if size := len(blending):
        return (blending @ percepts.reshape(-1, size, size)).reshape(percepts.shape)
    return percepts
