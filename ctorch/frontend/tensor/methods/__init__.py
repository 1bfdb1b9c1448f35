"""The ops bound as methods, in the base classes of `Tensor`. They hold no state."""
