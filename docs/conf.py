"""The manual as a site, for Sphinx. `make docs` builds it."""

import pragmaprobe

project = "pragmaprobe"
release = pragmaprobe.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
# The sources are taken from the project's root, as the manual links to the gallery and to the data cards.
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "artifacts/**.md", "src/**/README.md"]
exclude_patterns = [".*", "build", "runs"]
suppress_warnings = ["toc.not_included", "misc.highlighting_failure"]
myst_heading_anchors = 3
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
html_theme = "furo"
html_title = "pragmaprobe"
html_show_copyright = False
