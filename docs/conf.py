from importlib.metadata import version as installed_version

project = "gymvec-compat"
release = installed_version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_mock_imports = ["rsl_rl", "rl_games", "skrl", "stable_baselines3", "tensordict", "torchrl"]
autodoc_inherit_docstrings = False
