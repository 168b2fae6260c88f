"""Reconstruction by a network that is trained on simulations of one rig."""
