"""An 8-bit copy of the default network, which finds the posterior mean and its spread faster on a CPU."""
