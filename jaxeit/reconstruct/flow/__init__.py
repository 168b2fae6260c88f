"""Images of two-phase flow from capacitances."""
