"""A patient: an implant, its placement, a phosphene model's constants and device limits."""
