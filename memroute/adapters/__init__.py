"""Live platforms in, replies out. Each adapter is a package of its own, so that only the SDKs in use are imported."""
