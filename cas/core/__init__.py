"""Encoding, ids, Merkle trees, signatures and proofs. Nothing here does I/O."""
