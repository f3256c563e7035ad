"""What the parts of a Workspace share. They import pandas and httpx late, so recording costs neither."""

from pepe_nb.home import Home


class Part:
    _home: Home
