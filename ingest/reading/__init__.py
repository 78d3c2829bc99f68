"""From numbers to expression: genes, unit and scale."""
