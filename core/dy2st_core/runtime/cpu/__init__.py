"""Building, caching, loading and calling generated C."""
