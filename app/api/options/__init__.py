"""Groups of options, said once for every front end. Nothing here imports anything heavy."""
