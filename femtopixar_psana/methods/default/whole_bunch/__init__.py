"""The default method with a mask that covers everything."""
