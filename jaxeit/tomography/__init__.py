"""Protocols, forward models and phantoms for electrical tomography."""
