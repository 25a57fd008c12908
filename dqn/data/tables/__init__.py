"""From a table, in a file or in memory, to a log."""
