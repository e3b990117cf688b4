"""Figures of implants and encoders."""
