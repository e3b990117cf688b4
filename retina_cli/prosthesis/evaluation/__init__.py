"""How good an encoder is: scores, faults and figures."""
