"""`describe` and `infer_schema`, and the totals behind them."""
