"""Each cell's linear filter and link, estimated from a recording with nothing to set by hand."""
