"""Real agent CLIs, run offline against a scripted model."""
