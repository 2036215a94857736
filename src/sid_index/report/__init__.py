"""Tables and pictures, from plain records."""
