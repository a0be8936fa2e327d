"""The default method: a U-Net along time, a joint mask search, and a fit under the noise model."""
