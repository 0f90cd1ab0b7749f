"""The flow sampler and its measurement-consistency (MC-FS) corrections."""
