import skcca

project = "skcca"
author = "The skcca developers"
copyright = author
release = skcca.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]

html_theme = "pydata_sphinx_theme"
html_title = "skcca"

autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "filename_pattern": r"\.py$",
    "ignore_pattern": r"(^|[\\/])_\w+\.py$",
    "download_all_examples": False,
    "within_subsection_order": "FileNameSortKey",
}


def keep_own_methods(app, what, name, member, skip, options):
    """Leave out what scikit-learn and PyTorch document, and attributes that docstrings list."""
    if what == "class":
        own = callable(member) and str(getattr(member, "__module__", "")).startswith("skcca")
        return skip or not own
    return skip


def setup(app):
    app.connect("autodoc-skip-member", keep_own_methods)
