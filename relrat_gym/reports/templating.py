"""The Jinja environment of all HTML pages. It escapes every variable."""

import base64
import hashlib
from functools import cache

import jinja2
from markupsafe import Markup

from relrat_gym.tables.labels import abbreviate_label


@cache
def get_template_environment(package: str) -> jinja2.Environment:
    """Return the environment that loads templates from the `templates` directory of `package`.

    Besides Jinja's built-ins, a template can use:

    - `inline(name)`: the unescaped content of another file in that directory;
    - `script | digest`: the hash by which a content security policy allows that inline script;
    - `text | shortened(length)`: the text, truncated;
    - `number | thousands`: the number, rounded, with thousands separators.
    """
    loader = jinja2.PackageLoader(package)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )

    def read_source(name: str) -> Markup:
        """Return the content of the file `name`, marked as safe HTML."""
        source, _, _ = loader.get_source(environment, name)
        return Markup(source)

    environment.globals["inline"] = read_source
    environment.filters |= {
        "digest": _compute_script_hash,
        "shortened": abbreviate_label,
        "thousands": "{:,.0f}".format,
    }
    return environment


def _compute_script_hash(script: str) -> str:
    """Return the SHA-256 hash of `script` in the syntax of a content security policy."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
