"""Where steps are kept."""
