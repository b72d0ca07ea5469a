"""The manual as a site: `uv run --group docs sphinx-build -W docs site`."""

project = "infocomp"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "sphinx_book_theme"
html_title = "infocomp"
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
