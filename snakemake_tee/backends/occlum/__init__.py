"""Images, their settings and their cache, for Occlum."""
