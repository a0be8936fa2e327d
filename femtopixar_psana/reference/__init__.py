"""What a bunch would have looked like without lasing."""
