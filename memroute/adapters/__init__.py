"""The adapters for live chat platforms. Each is imported only when it is configured, since their SDKs are optional."""
