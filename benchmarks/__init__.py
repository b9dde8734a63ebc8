"""batchmill against its peers, on generated inputs. Run `python -m benchmarks --help`."""
