"""PSFs, noise and the forward operator. Everything here works on plain arrays."""
