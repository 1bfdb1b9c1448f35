"""Function transforms: each call wraps its inputs for one level of batching or of derivatives."""
