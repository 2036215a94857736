"""The adapter for FAISS."""
