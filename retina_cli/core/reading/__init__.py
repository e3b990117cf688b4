"""Users' files as arrays, columns and pictures."""
