"""From a command line, or Python's arguments, to settings. Only this package knows Hydra."""
