"""HTML templates. Whatever they are given is escaped, and shown with nothing hidden in it."""

import jinja2
from markupsafe import Markup

from tallygate_ops.operators.printable import printable


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value


def page_templates(package: str) -> jinja2.Environment:
    """Those in the `templates` folder of `package`."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
