"""Facts: `rule_reader` and `llm_reader` find claims, `recording` stores them, and `resolve` tells what is current."""
