"""The search in polynomial time: fit factors and links, find the null treatments, then follow the links."""
