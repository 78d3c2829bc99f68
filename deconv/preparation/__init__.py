"""From a table and a request to the values that a solver fits."""
