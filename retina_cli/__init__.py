"""Stimulus encoders for retinal implants and models of retinal ganglion cells."""

__version__ = "0.1.0"
