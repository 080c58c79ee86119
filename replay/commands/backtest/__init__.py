"""`backtest`: guards tried on many recorded runs."""
