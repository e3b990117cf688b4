"""Phosphene models say what a patient sees when electrodes are driven."""
