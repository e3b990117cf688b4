"""From a patient's drawings and ratings to their patient file."""
