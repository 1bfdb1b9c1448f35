"""Share memory with JAX through DLPack. Needs `pip install jax`."""

import jax.numpy as jnp

import ctorch

theirs = jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3)
ours = ctorch.from_dlpack(theirs)  # JAX takes its arrays for constants: do not write to this
print("from JAX:", ours, "shared:", ours.data_ptr() == theirs.unsafe_buffer_pointer())

# JAX copies memory that does not start on a 64-byte boundary.
block = ctorch.arange(32.0)
aligned = block[-block.data_ptr() % 64 // block.element_size() :][:4]
back = jnp.from_dlpack(aligned)
print("to JAX:", back, "shared:", back.unsafe_buffer_pointer() == aligned.data_ptr())
