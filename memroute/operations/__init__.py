"""Everything that can be asked of a memory, written once as plain functions of its `Parts`.

The library, the HTTP API and the commands all call these.
"""
