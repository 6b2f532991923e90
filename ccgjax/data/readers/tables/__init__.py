"""What the formats of tables share: cells, numbers, dates, headers and delimiters."""
