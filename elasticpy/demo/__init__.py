"""`elasticpy demo`: real workers share a job through a join, a reshard and a crash."""
