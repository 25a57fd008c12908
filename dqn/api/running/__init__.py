"""Starts and resumes runs."""
