"""`adloom backtest`: replays past runs, and scores each day with the version that would have been serving."""
