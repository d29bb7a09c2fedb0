"""Networks, their settings and their losses. Tensors in, tensors out: no Ray and no files."""
