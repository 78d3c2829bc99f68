"""`store.tokens`: who may use the service."""

import pandas as pd

from cellbasis.api.handle import Section
from cellbasis.registry.service import tokens


class Tokens(Section):
    def add(self, name: str, *, read_only: bool = False) -> str:
        """Make a token whose work the log puts down to `name`. Gives its secret, which cannot be had again."""
        with self.database.write() as transaction:
            return tokens.add(transaction, name, read_only)

    def revoke(self, name: str) -> None:
        """Shut a token out, from servers that are running too."""
        with self.database.write() as transaction:
            tokens.revoke(transaction, name)
            tokens.signal_revocation(self.database)

    def list(self) -> pd.DataFrame:
        """Every token's name and rights."""
        with self.database.read() as transaction:
            return tokens.listed(transaction).drop(columns="secret_hash")
