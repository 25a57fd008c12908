"""The jobs of a sweep: where each one lives, and how it runs apart from the others."""
