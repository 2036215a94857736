"""What the faces of an index speak to: one protocol, and the engines that follow it."""
