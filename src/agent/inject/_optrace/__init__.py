"""The Python tier. It imports only the standard library and the framework that it hooks."""
