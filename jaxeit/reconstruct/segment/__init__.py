"""Label a tank as background, resistive and conductive."""
