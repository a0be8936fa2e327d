"""The formats that frames are kept in, and which of the arrays in a file are the frames."""
