"""Networks in Flax NNX, the one trainer for them, and surrogates of forward models."""
