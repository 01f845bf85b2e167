"""The inner loops that several formulas share, from PopLibs' estimators."""

from tilesim.hardware.vertex_costs import InnerLoop

PLAIN = InnerLoop((3, 2), (3, 4))
SIGN = InnerLoop((2, 2), (2, 4))
CHOICE = InnerLoop((3, 2), (4, 4))
COMPARISON = InnerLoop((14, 4), (9, 4))
LOGARITHM = InnerLoop((12, 2), (4, 4))
# A function that the hardware lacks, and that takes a polynomial: the figures are erf's.
POLYNOMIAL = InnerLoop((41, 1), (13, 1))
