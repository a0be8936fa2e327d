"""What people look at: the preflight check, pictures of shots, and the report."""
