"""The formats that public benchmarks are distributed in."""
