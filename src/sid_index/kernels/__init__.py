"""What compiled code is made of: vector instructions, raw memory, distances and threads."""
