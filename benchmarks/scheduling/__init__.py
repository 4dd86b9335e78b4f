"""How late runs start, beside a floor and two peers; and how the worker scales."""
