"""What the methods share, and the interface that each offers. It imports none of them."""
