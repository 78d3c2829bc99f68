"""Long work, done in worker processes while requests go on."""
