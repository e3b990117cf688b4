"""What a trained model says about the cells."""
