import shutil
from pathlib import Path

import pytest

import pepe_nb as pn


@pytest.fixture
def pepe(tmp_path):
    """A workspace on a copy of a home that Pepe wrote."""
    home = tmp_path / "Pepe's #1 home? 100%"
    return pn.Workspace(shutil.copytree(Path(__file__).parents[1] / "data" / "pepe_home", home))
