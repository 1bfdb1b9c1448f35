"""Attention, norms, pooling, recurrences, embeddings and losses."""
