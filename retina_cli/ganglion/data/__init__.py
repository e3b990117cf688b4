"""Recordings, their splits and windows, and the synthetic retina."""
