"""The names that TVM's TOPI has and ours does not. `names.tsv` lists them."""
