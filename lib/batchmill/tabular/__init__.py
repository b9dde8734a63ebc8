"""Tables as people save them: CSV, TSV, JSON Lines and Parquet, from a recipe's keys to indexed rows."""
