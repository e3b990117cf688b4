"""Training a ganglion-cell model on one recording or on several."""
