"""From a resolved config, as plain data, to the objects of a run."""
