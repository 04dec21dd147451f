"""What the adapters share whose simulator can hold off its autoreset and reset chosen rows."""
