"""Who may call: tokens, cookies, and the checks that come before any route."""
