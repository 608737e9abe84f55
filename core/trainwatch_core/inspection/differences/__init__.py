"""The parts of a diff of two models: values, settings, tokens and prompts, a GGUF's source, and merges."""
