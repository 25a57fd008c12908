"""Train, resume, load, evaluate and export: what Python and the command line both call."""
