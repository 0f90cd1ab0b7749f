"""Simulation, training and export. Needs the ``train`` extra."""
