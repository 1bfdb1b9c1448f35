"""The staged language that turns Python functions into cached machine code."""
