"""What every stage shares: shots, statuses, columns and errors."""
