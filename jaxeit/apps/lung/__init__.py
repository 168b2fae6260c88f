"""From a recording of a chest to breaths, indices and a report."""
