"""The app that the examples register with."""

from elasticpy.app import App

app = App(timezone="UTC")
app._example = True
