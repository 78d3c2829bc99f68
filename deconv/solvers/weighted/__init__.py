"""The weighted method. `solver` states the model; `layers` is what it shares with its builder."""
