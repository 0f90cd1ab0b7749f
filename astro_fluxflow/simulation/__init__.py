"""Simulated sky, seeing and noise, to train on and to test on."""
