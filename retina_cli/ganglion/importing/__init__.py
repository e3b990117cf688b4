"""A lab's files, made into a recording."""
