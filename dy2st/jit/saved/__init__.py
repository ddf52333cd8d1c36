"""Programs on disk: `jit.save` and `jit.load`. `docs/formats.md` describes the files."""
