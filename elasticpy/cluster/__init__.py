"""The worker loop: membership, election, leading, claiming and the lease."""
