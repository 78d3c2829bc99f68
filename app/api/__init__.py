"""The public Python API."""

import lazy_loader

__getattr__, *_ = lazy_loader.attach(__name__, ["atlas", "evaluate"])
