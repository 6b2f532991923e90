"""`ccgjax report`: tables and plots from run folders and sweep folders."""
