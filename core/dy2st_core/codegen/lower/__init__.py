"""From ops to steps on buffers, for every target."""
