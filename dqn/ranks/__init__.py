"""One run on several processes. Rank 0 runs it as a lone process would, and the others follow."""
