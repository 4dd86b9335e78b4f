"""Running a handler: threads, asyncio and processes, and the kinds of job."""
