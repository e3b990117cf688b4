"""The Axon Map model, and the kernels that compute it."""
