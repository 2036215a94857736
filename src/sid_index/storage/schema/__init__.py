"""Every key of a saved index, and the checks of what is read under them.

To change a released key, raise the format's VERSION and extend the `migrate` beside the key.
"""
