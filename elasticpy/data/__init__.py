"""Selecting a shard's rows, and protecting them while shards move."""

from elasticpy.data.ranges import yesterday
from elasticpy.data.slices import Shard, bucket

__all__ = ["Shard", "bucket", "yesterday"]
