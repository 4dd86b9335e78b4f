"""What operators do to a job. `elasticpy.admin` is the public front."""
