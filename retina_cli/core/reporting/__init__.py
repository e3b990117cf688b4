"""What the user reads: records, tables, figures and progress."""
