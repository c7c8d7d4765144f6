"""The manual as a site, for Sphinx. `make docs` builds it."""

import pragmaprobe

project = "pragmaprobe"
release = pragmaprobe.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 3
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
html_theme = "furo"
html_title = "pragmaprobe"
html_show_copyright = False
