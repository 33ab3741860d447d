"""Does the part of building the guests that needs the network. The tests do the rest."""

import argparse

from tests.support.guests import images

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--short", action="store_true", help="only for the tests that CI runs")
is_short = parser.parse_args().short
for debian in images.DEBIANS[:1] if is_short else images.DEBIANS:
    images.wheels(debian)
    if not is_short:
        images.wheels(debian, images.checkout_of(images.RELEASED))
