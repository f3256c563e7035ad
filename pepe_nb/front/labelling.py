"""Labels on traces and conversations."""

from typing import TYPE_CHECKING

from pepe_nb.front.part import Part

if TYPE_CHECKING:
    pass


class Labelling(Part):
    pass
