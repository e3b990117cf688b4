"""The biphasic Axon Map, and the kernels that compute it."""
