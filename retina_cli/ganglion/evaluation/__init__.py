"""How good a cell model is: scores and figures."""
