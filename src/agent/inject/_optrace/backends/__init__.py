"""One module per framework. Importing it registers an installer under its own name."""
