"""Loop nests and the steps around them: their form, their fusion and their memory."""
