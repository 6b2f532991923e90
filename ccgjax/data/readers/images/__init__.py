"""Image files, and the layouts that give them their labels and splits."""
