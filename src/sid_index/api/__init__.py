"""The public functions: check input, then compose the layers below."""
