"""What encoders learn from and are scored on: pairs, digits, shapes and users' pictures."""
