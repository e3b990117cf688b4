"""Figures of ganglion cells and of their models."""
