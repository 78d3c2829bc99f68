"""`store.tokens`: who may use the service."""

import pandas as pd

from cellbasis.api.handle import Section
from cellbasis.api.verbs import told, verb
from cellbasis.core.messages import Note
from cellbasis.registry.store import tokens

REVOKED = Note("revoked", "Revoked the token of {name}.", name="")


class Tokens(Section):
    """Named tokens for the web app and the HTTP API."""

    @verb("token add", did="Added a token")
    def add(self, name: str, *, read_only: bool = False) -> str:
        """Make a token, and give it this once.

        Args:
            name: Who holds it. The log puts its work down to this name.
            read_only: It can look and download, but change nothing.

        Returns:
            Its secret, which cannot be had again.

        Example:
            >>> store.tokens.add("visitor", read_only=True)
        """
        with self.database.write() as transaction:
            return tokens.add(transaction, name, read_only)

    @verb("token revoke", did="Revoked a token", tell=lambda _, name: told(REVOKED.replace_fields(name=name)))
    def revoke(self, name: str) -> None:
        """Shut a token out, from servers that are running too.

        Args:
            name: Who holds it.

        Example:
            >>> store.tokens.revoke("visitor")
        """
        tokens.revoke(self.database, name)

    @verb("token list")
    def list(self) -> pd.DataFrame:
        """List the tokens.

        Returns:
            A row for each, with its name and whether it is read-only.

        Example:
            >>> store.tokens.list()
        """
        return self.database.look_up(tokens.listed).drop(columns="secret_hash")
