"""The route of an op: its schema, type promotion, dispatch, and writes in place."""
