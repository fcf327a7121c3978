"""The pages that only read, which `lakehouse report` copies too."""
