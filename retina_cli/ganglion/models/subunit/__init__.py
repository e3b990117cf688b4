"""The subunit model, and its parts."""
