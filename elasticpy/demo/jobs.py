"""The app that the demo's workers run: the bundled handler, on a schedule fit for watching."""

from elasticpy.app import App
from elasticpy.examples.close_unpaid import close_unpaid

JOB = "closeUnpaid"

app = App(timezone="UTC")
app.job(JOB, cron="* * * * * ?", shards=2, failover=True, catch_up="all")(close_unpaid)
