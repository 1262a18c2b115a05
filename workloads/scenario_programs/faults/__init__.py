"""Programs in which a profiler can do harm or be silently wrong. Each states what is right."""
