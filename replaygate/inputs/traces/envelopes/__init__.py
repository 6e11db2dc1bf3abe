"""Envelopes: the file formats in which tools export spans. Conventions define what span attributes mean."""
