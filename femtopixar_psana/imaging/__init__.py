"""From a camera frame to the charge and energy of each time slice."""
