"""``python -m astro_fluxflow``, for a copy that pip has not put on the path."""

from .cli import console

if __name__ == "__main__":
    console()
