"""Work that spans runs and domains: repeated seeds, sweeps and reports."""
