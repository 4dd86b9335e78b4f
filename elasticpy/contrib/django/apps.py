"""What Django calls when `elasticpy.contrib.django` is among its installed apps."""

from typing import Any

from django.apps import AppConfig
from django.db import connections
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules

from elasticpy.app import App, catalog_of
from elasticpy.contrib.django import app
from elasticpy.contrib.django.connections import (
    close_dropped_of_lifespans,
    close_offloaded,
    like_a_request,
    note_connection,
)
from elasticpy.contrib.django.setting import app_options
from elasticpy.data.fence.sql import TABLES, TESTS_NAMESPACE
from elasticpy.execution.around import attach
from elasticpy.execution.eventloop import after_offloaded
from elasticpy.execution.lifespans import before_leaving
from elasticpy.execution.processes import preload


class ElasticpyConfig(AppConfig):  # type: ignore[misc]
    name = "elasticpy.contrib.django"
    label = "elasticpy"

    def ready(self) -> None:
        attach(like_a_request)
        after_offloaded.append(close_offloaded)
        before_leaving.append(close_dropped_of_lifespans)
        connection_created.connect(note_connection)
        # A runner process sets Django up before it imports anything that may need models.
        preload.MODULES.insert(0, self.name)
        post_migrate.connect(_forget_tests_runs, sender=self)
        # Only now can a listener's or the lifespan's module import models.
        catalog_of(app).take_options(catalog_of(App(**app_options())))
        autodiscover_modules("jobs")


def _forget_tests_runs(using: str, **_: Any) -> None:
    """The flush after a transactional test empties only models' tables, and then sends this.

    A run that the fence remembered as complete would do nothing in the next test.
    """
    connection = connections[using]
    with connection.cursor() as cursor:
        for table in sorted({*TABLES}.intersection(connection.introspection.table_names(cursor))):
            cursor.execute(f"DELETE FROM {table} WHERE namespace = '{TESTS_NAMESPACE}'")
