"""What a gateway's spend log can honestly say, though it has no probabilities and so supports no backtest."""
