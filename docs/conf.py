"""Configures the manual's site, which `make docs` builds with Sphinx from the README, the changelog and docs/."""

import importlib
import inspect
import logging
import re
import sys
from importlib import metadata

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.pycode import ModuleAnalyzer
from sphinx.util import logging as sphinx_logging
from sphinx.util.docutils import SphinxDirective

from lemonkit.plugins import KINDS, registry

PUBLIC_MODULES = ("lemonkit", "lemonkit.plugins", "lemon_core")

project = "lemonkit"
release = metadata.version("lemonkit")
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "plugins/*/README.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]

logging.getLogger("faiss").setLevel(logging.WARNING)  # it reports on its import

html_theme = "furo"
html_title = f"lemonkit {release}"
html_show_copyright = False
html_copy_source = False
smartquotes = False  # they would turn the two hyphens of an option into a dash
myst_heading_anchors = 4
suppress_warnings = ["misc.highlighting_failure"]  # Pygments has no lexer for csv

default_role = "code"
napoleon_use_ivar = True
napoleon_attr_annotations = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_default_options = {"exclude-members": "model_config, model_post_init"}  # pydantic adds these
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Make the site's sidebar from the README's table of pages, so that the pages are listed only once."""
    if page != root_doc:
        return
    _, table = source[0].split("## Manual")
    for caption, links in re.findall(r"(?m)^\| ([^|]+) \| (\[.*) \|$", table):
        pages = "\n".join(re.findall(r"\]\(([^)#]+)\.(?:md|rst)\)", links))
        source[0] += f"\n```{{toctree}}\n:caption: {caption}\n:hidden:\n\n{pages}\n```\n"


class ComponentOptions(SphinxDirective):
    """Lists the components that come with lemonkit, as `lemon plugins show` does."""

    def run(self) -> list[nodes.Node]:
        """Return a section for each kind of component."""
        lines = []
        for kind in KINDS:
            entries = [entry for entry in registry().entries if (entry.kind, entry.package) == (kind, "lemonkit")]
            if entries:
                lines += [kind.capitalize(), "=" * 80, ""]
            for entry in entries:
                component = entry.load()
                lines += [f"`{entry.name}`", "-" * 80, ""]
                lines += [inspect.cleandoc(component.__doc__ or entry.summary), ""]
                for option in component.describe_options(f"{kind}.{entry.name}."):
                    lines += ["- `{key}` takes `{takes}`. Default: `{default}`.".format(**option), ""]
        return self.parse_text_to_nodes("\n".join(lines), allow_section_headings=True)


class Constants(SphinxDirective):
    """Lists the constants and type aliases that a package imports, whose `#:` comments autodoc does not follow."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        """Return an entry for each such name that has a comment."""
        package = importlib.import_module(self.arguments[0])
        values = {name: getattr(package, name) for name in package.__all__}
        lines = []
        for name, value in sorted(values.items()):
            for module_name, module in list(sys.modules.items()):
                if module_name.startswith("lemonkit.") and name in vars(module) and vars(module)[name] is value:
                    analyzer = ModuleAnalyzer.for_module(module_name)
                    if comment := analyzer.find_attr_docs().get(("", name)):
                        lines += [f".. py:data:: {name}", "", *(f"   {line}" for line in comment), ""]
        return self.parse_text_to_nodes("\n".join(lines))


def check_reference(app: Sphinx, environment: BuildEnvironment) -> None:
    """Warn of each public name that the reference lacks, which fails the build."""
    documented = environment.domains.python_domain.objects
    for module in PUBLIC_MODULES:
        for name in importlib.import_module(module).__all__:
            # The plugin API repeats LemonError, which is described under lemonkit.
            if f"{module}.{name}" not in documented and f"lemonkit.{name}" not in documented:
                sphinx_logging.getLogger(__name__).warning(f"The reference lacks {module}.{name}.")


def setup(app: Sphinx) -> None:
    """Register the extensions above."""
    app.connect("source-read", add_navigation)
    app.add_directive("component-options", ComponentOptions)
    app.add_directive("constants", Constants)
    app.connect("env-check-consistency", check_reference)
