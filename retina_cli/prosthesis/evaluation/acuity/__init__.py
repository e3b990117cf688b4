"""Visual acuity: the smallest Landolt C that a model observer reads through a prosthesis."""
