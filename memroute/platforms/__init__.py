"""Pure converters from each platform's own records to events, shared by importers and live adapters."""
