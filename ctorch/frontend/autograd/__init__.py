"""The graph that ops record, and the engine that walks it backwards."""
