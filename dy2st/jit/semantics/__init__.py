"""What Python's statements, operators, calls and builtins do while a function is being staged."""
