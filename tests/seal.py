"""`make seal` marks the trainers, as they now are, as a release that may go on with any earlier release's runs."""

import hashlib
import re

from tests.helpers import ROOT, TRAINERS

SEAL = re.compile(r'(?m)^(FIRST_RELEASE, SEAL = "\w+", ")\w*')


def sealed(source):
    seal = hashlib.sha256(SEAL.sub(r"\1", source).encode()).hexdigest()[:16]
    return SEAL.sub(rf"\g<1>{seal}", source)


if __name__ == "__main__":
    for path in (ROOT / f"{name}.py" for name in TRAINERS):
        path.write_text(sealed(path.read_text(encoding="utf-8")), encoding="utf-8")
