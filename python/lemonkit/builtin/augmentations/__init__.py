"""The views that the papers train on."""
