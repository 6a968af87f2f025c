"""Tables and plots. Their libraries are imported on first use."""
