"""The one training loop, and what surrounds it: plans, checkpoints, devices and clusters."""
