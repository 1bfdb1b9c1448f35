"""ctorch's own format, and the safetensors container that it is kept in."""
