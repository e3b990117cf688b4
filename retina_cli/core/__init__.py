"""What both domains share. It knows neither."""
