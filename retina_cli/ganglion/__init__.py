"""Models of retinal ganglion cells (Dobek et al. 2025; Maheswaranathan et al. 2023)."""
