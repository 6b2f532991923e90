"""From files to cells or pixels. Readers get options, and know nothing of any model."""
