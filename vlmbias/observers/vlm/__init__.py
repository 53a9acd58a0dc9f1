"""Vision-language models through transformers: a plain path, and a fast one that is checked against it."""
