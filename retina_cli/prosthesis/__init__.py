"""Stimulus encoding under the Axon Map model (Wu et al. 2024; Beyeler et al. 2019)."""
