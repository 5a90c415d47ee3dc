"""Control flow for the compiler."""
