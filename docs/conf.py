"""Sphinx's settings."""

import os
from importlib import metadata

from sphinx_astropy.conf.v2 import *

project, author = "astro-fluxflow", "The astro-fluxflow developers"
copyright = author
version = release = metadata.version(project)
html_title = project
html_theme_options = {"navbar_center": [], "logo": {"text": project}}
html_sidebars = {"**": ["globaltoc.html"]}
automodapi_inheritance_diagram = False

# Links to other projects' manuals need a network, so they are made only on request.
if not os.environ.get("INTERSPHINX"):
    intersphinx_mapping = {}
