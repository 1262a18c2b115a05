"""The Python half of the stand-in rocprofv3."""
