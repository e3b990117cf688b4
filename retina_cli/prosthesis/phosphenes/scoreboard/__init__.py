"""The scoreboard model, and the forms in which it is computed."""
