"""Curves, statistics and a web page from run folders. Nothing here imports PyTorch."""
