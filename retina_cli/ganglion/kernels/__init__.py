"""The models' fast paths. Tests hold each to its plain PyTorch form."""
